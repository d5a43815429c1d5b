"""The forests of `make bench-trees`: 500 trees each, trained on seeded data, and exported with
each converter's defaults. Each comes with rows that it has not seen."""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import Array

TREES = 500
UNSEEN_ROWS = 10_000
CATEGORY_COLUMNS, CATEGORIES = 4, 40


@dataclasses.dataclass(frozen=True)
class Table:
    """Generated data, in which a noisy function of the first 20 columns is to be learnt."""

    rows: int
    columns: int
    classes: int = 0  # 0 for a regression
    missing: float = 0
    has_categories: bool = False

    def generate(self) -> tuple[Array, Array]:
        random = np.random.default_rng(0)
        x = random.standard_normal((self.rows + UNSEEN_ROWS, self.columns), np.float32)
        inputs = x[:, :20]
        hidden = np.tanh(inputs @ random.standard_normal((inputs.shape[1], 16)) / 3)
        scores = hidden @ random.standard_normal((16, max(self.classes, 1)))
        for column in range(CATEGORY_COLUMNS * self.has_categories):
            x[:, -1 - column] = codes = random.integers(0, CATEGORIES, len(x))
            scores += random.standard_normal((CATEGORIES, scores.shape[1]))[codes]
        scores += random.standard_normal(scores.shape) / 2
        x[random.random(x.shape) < self.missing] = np.nan
        return x, scores.argmax(axis=1) if self.classes else scores[:, 0]


def _train_scikit_learn(x: Array, y: Array, table: Table, **settings: Any) -> Any:
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    kind = RandomForestClassifier if table.classes else RandomForestRegressor
    return to_onnx(kind(TREES, random_state=0, n_jobs=-1, **settings).fit(x, y), x[:1])


def _train_boosted(library: str, x: Array, y: Array, table: Table, **settings: Any) -> Any:
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    rounds = TREES // table.classes if table.classes > 2 else TREES
    inputs = [("X", FloatTensorType([None, table.columns]))]
    if library == "xgboost":
        from xgboost import XGBClassifier, XGBRegressor

        model = (XGBClassifier if table.classes else XGBRegressor)(n_estimators=rounds, **settings)
        return onnxmltools.convert_xgboost(model.fit(x, y), initial_types=inputs)
    from lightgbm import LGBMClassifier, LGBMRegressor

    kind = LGBMClassifier if table.classes else LGBMRegressor
    categories = list(range(table.columns - CATEGORY_COLUMNS * table.has_categories, table.columns))
    fitted = kind(n_estimators=rounds, verbose=-1, **settings).fit(
        x, y, categorical_feature=categories
    )
    return onnxmltools.convert_lightgbm(fitted, initial_types=inputs)


_xgboost, _lightgbm = partial(_train_boosted, "xgboost"), partial(_train_boosted, "lightgbm")

FORESTS: dict[str, tuple[Table, Callable[[Array, Array, Table], Any]]] = {
    "forest": (Table(4000, 20, classes=2), _train_scikit_learn),
    "forest-10-classes": (Table(1000, 64, classes=10), _train_scikit_learn),
    "forest-100mb": (Table(4000, 10), partial(_train_scikit_learn, max_features=2)),
    "xgboost": (Table(20_000, 30, classes=2), _xgboost),
    "xgboost-deep": (
        Table(10_000, 20, missing=0.1),
        partial(_xgboost, max_depth=10, learning_rate=0.05, max_bin=64),
    ),
    "xgboost-10-classes": (Table(10_000, 50, classes=10), partial(_xgboost, max_bin=64)),
    "lightgbm": (Table(20_000, 30, classes=2), _lightgbm),
    "lightgbm-categories": (
        Table(20_000, 20, missing=0.1, has_categories=True),
        partial(_lightgbm, num_leaves=127),
    ),
    "lightgbm-800-features": (
        Table(3000, 800),
        partial(_lightgbm, colsample_bytree=0.2, max_bin=31),
    ),
}
# What the benchmark runs unless it is told otherwise.
USUAL = ("forest", "forest-100mb", "xgboost", "lightgbm", "lightgbm-categories")


def prepare(name: str, folder: Path) -> tuple[Path, Array]:
    """The model's file, which is written if it is not in `folder` yet, and the unseen rows."""
    table, train = FORESTS[name]
    x, y = table.generate()
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(train(x[: table.rows], y[: table.rows], table).SerializeToString())
    return path, x[table.rows :]
