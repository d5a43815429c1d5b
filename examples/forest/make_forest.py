"""Trains a random forest on wines, and writes forest.onnx and wines.csv to the current folder.

Needs scikit-learn and skl2onnx. The data is scikit-learn's copy of the UCI "Wine" data set: 13
measurements of each of 178 wines from three growers. wines.csv has those held out from training.
"""

from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split


def main() -> None:
    wines, growers = load_wine(return_X_y=True)
    seen, unseen, labels, _ = train_test_split(wines.astype(np.float32), growers, random_state=0)
    forest = RandomForestClassifier(n_estimators=500, random_state=0).fit(seen, labels)
    model = to_onnx(forest, seen[:1], options={"zipmap": False})
    Path("forest.onnx").write_bytes(model.SerializeToString())
    np.savetxt("wines.csv", unseen, fmt="%.9g", delimiter=",")
    print("scikit-learn predicts", *forest.predict(unseen))


if __name__ == "__main__":
    main()
