"""Prints results."""

from collections.abc import Sequence
from statistics import geometric_mean, median


class Table:
    """A Markdown table, printed a row at a time because each takes a while to measure."""

    def __init__(
        self, title: str, names: Sequence[str], *headings: str, subject: str = "model"
    ) -> None:
        first = subject.ljust(max(map(len, names)))
        self._widths = [len(heading) for heading in (first, *headings)]
        print(f"\n{title}\n")
        self.add(first, *headings)
        self.add("-" * len(first), *("-" * (len(heading) - 1) + ":" for heading in headings))

    def add(self, name: str, *cells: str) -> None:
        padded = [cell.rjust(width) for cell, width in zip(cells, self._widths[1:], strict=True)]
        print("|", " | ".join([name.ljust(self._widths[0]), *padded]), "|", flush=True)


def print_ratios(peer: str, ratios: Sequence[tuple[str, float]]) -> None:
    """Sums up `(model, ratio)` rows. One model can carry a mean, so the best is also left out."""
    values = [ratio for _, ratio in ratios]
    best, _ = max(ratios, key=lambda row: row[1])
    others = [ratio for model, ratio in ratios if model != best]
    without = f", without {best} {geometric_mean(others):.2f}" if others else ""
    mean = geometric_mean(values)
    spread = f"median {median(values):.2f}, lowest {min(values):.2f}"
    print(f"\nRatio to {peer}: geometric mean {mean:.2f}{without}, {spread}")
