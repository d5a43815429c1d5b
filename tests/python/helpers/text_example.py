"""Builds examples/text as its README says. As a script, it does so in a folder for the linters."""

import subprocess
import sys
from pathlib import Path

import onnx
from onnx import TensorProto, helper
from scripts import make_llama

from helpers.readme_commands import EXAMPLES, build_example

SIZES = make_llama.Sizes(layers=2, hidden=64, intermediate=96, heads=4, kv_heads=2, vocabulary=50)


def write_stand_in(path):
    """A small Llama, with the inputs of an exported one."""
    make_llama.write(path, SIZES)
    model = onnx.load(path)
    graph = model.graph
    for port in [*graph.input, *graph.output]:
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    for name, length in ("attention_mask", "total"), ("position_ids", "seq"):
        graph.input.append(
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", length])
        )
    nodes = {node.name: node for node in graph.node}
    graph.initializer.append(helper.make_tensor("flat", TensorProto.INT64, [1], [-1]))
    nodes["positions"].CopyFrom(
        helper.make_node("Reshape", ["position_ids", "flat"], ["positions"])
    )
    nodes["visible"].output[0] = "earlier"
    after = list(graph.node).index(nodes["visible"]) + 1
    graph.node.insert(after, helper.make_node("And", ["earlier", "unmasked"], ["visible"]))
    graph.node.insert(
        after, helper.make_node("Cast", ["attention_mask"], ["unmasked"], to=TensorProto.BOOL)
    )
    onnx.save(model, path)


def build(tencast, folder, model=None):
    """Gives a function that runs the C program on a count and a prompt."""
    folder.mkdir(parents=True, exist_ok=True)
    if model:
        (folder / "lm.onnx").symlink_to(model)
    else:
        write_stand_in(folder / "lm.onnx")
    build_example("text", tencast, folder)

    def run(count, prompt):
        command = ["./generate", "out/lm.weights.bin", *map(str, [count, *prompt])]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    return run


def run_script(*arguments, **options):
    command = [sys.executable, EXAMPLES / "text" / "generate.py", *arguments]
    return subprocess.check_output(command, text=True, **options)


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
