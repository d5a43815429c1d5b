"""Builds examples/forest as its README says. As a script, it does so in a folder for linters."""

import sys
from pathlib import Path

import onnx

from helpers.forests import Grower, make_classifier
from helpers.readme_commands import build_example


def build(tencast, folder):
    """Gives a model with the ports of the one that make_forest.py writes, and rows for it."""
    grower = Grower(0, 13)
    model = make_classifier(grower.grow_forest(50, 20, lambda _: range(3)), 13, [4, 5, 6])
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = "X"
    graph.output[1].name = graph.node[0].output[1] = "probabilities"
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "forest.onnx")
    build_example("forest", tencast, folder)
    return model, grower.sample(20)


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
