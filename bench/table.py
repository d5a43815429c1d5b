"""Prints results."""

from collections.abc import Sequence


class Table:
    """A Markdown table, printed a row at a time because each takes a while to measure."""

    def __init__(self, title: str, names: Sequence[str], *headings: str) -> None:
        first = "model".ljust(max(map(len, names)))
        self._widths = [len(heading) for heading in (first, *headings)]
        print(f"\n{title}\n")
        self.add(first, *headings)
        self.add("-" * len(first), *("-" * (len(heading) - 1) + ":" for heading in headings))

    def add(self, name: str, *cells: str) -> None:
        padded = [cell.rjust(width) for cell, width in zip(cells, self._widths[1:], strict=True)]
        print("|", " | ".join([name.ljust(self._widths[0]), *padded]), "|", flush=True)
