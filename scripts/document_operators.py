"""Writes the tables of operators in docs/operators.md from the importers' own: `make docs`."""

import re
from pathlib import Path

from tencast._internal import list_operators

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"
START = "<!-- `make docs` writes this table from the importer's. -->\n"
END = "<!-- End of the generated table. -->\n"


def format_table(model_format: str) -> str:
    families = {
        title: sorted(names) for title, names in list_operators(model_format).items() if names
    }
    rows = [f"| {title} | `{'`, `'.join(names)}` |\n" for title, names in families.items()]
    count = sum(map(len, families.values()))
    return f"\n| Family | Operators ({count}) |\n| --- | --- |\n{''.join(rows)}\n"


def update(page: str) -> str:
    """The first table is ONNX's, and the second StableHLO's."""
    parts = re.split(f"{re.escape(START)}.*?{re.escape(END)}", page, flags=re.DOTALL)
    if len(parts) != 3:
        raise ValueError(f"{PAGE} must hold these two lines twice:\n{START}{END}")
    first, second = (START + format_table(name) + END for name in ("ONNX", "StableHLO"))
    return parts[0] + first + parts[1] + second + parts[2]


if __name__ == "__main__":
    PAGE.write_text(update(PAGE.read_text()))
