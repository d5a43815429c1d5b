"""Writes the tables of operators in docs/operators.md from the importers' own: `make docs`."""

import re
from pathlib import Path

from tencast._internal import list_operators

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"
START = "<!-- `make docs` writes this table from the importer's. -->\n"
END = "<!-- End of the generated table. -->\n"
FORMATS = ("ONNX", "StableHLO", "TFLite")  # In the order of their tables.


def format_table(model_format: str) -> str:
    families = {
        title: sorted(names) for title, names in list_operators(model_format).items() if names
    }
    rows = [f"| {title} | `{'`, `'.join(names)}` |\n" for title, names in families.items()]
    count = sum(map(len, families.values()))
    return f"\n| Family | Operators ({count}) |\n| --- | --- |\n{''.join(rows)}\n"


def update(page: str) -> str:
    first, *rest = re.split(f"{re.escape(START)}.*?{re.escape(END)}", page, flags=re.DOTALL)
    if len(rest) != len(FORMATS):
        raise ValueError(f"{PAGE} must hold these two lines for each format:\n{START}{END}")
    tables = (START + format_table(name) + END for name in FORMATS)
    return first + "".join(table + text for table, text in zip(tables, rest, strict=True))


if __name__ == "__main__":
    PAGE.write_text(update(PAGE.read_text()))
