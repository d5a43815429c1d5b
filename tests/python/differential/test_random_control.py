"""Random graphs give the same results with part of them in a branch or a loop, or with their sizes
taken from data: in the interpreter, in the JIT, and from C between guard pages."""

import random

import numpy as np
import onnx
import pytest
from bench.bundle_runner import Machine, Toolchain
from onnx import TensorProto, helper

import tencast
from helpers import random_graphs
from helpers.random_graphs import oracle
from tencast._internal import interpret

RANDOM_GRAPH_SEEDS = range(20_000, 20_060)


def untyped(names):
    return [onnx.ValueInfoProto(name=name) for name in names]


def constant(name, value):
    return helper.make_node(
        "Constant", [], [name], value=onnx.numpy_helper.from_array(np.array(value))
    )


def nest(graph, chance, wrap):
    """Replaces a run of nodes by what `wrap` makes of them and of the results that are used."""
    nodes = list(graph.node)
    first = chance.randrange(len(nodes))
    end = chance.randint(first + 1, len(nodes))
    used = {name for node in nodes[end:] for name in node.input} | {y.name for y in graph.output}
    results = [name for node in nodes[first:end] for name in node.output if name and name in used]
    wrapped = wrap(nodes[first:end], results) if results else []
    graph.ClearField("node")
    graph.node.extend([*nodes[:first], *wrapped, *nodes[end:]])
    graph.input.append(helper.make_tensor_value_info("switch", TensorProto.BOOL, []))


def in_a_branch(graph, chance):
    def wrap(nodes, results):
        side = helper.make_graph(nodes, "side", [], untyped(results))
        return [helper.make_node("If", ["switch"], results, then_branch=side, else_branch=side)]

    nest(graph, chance, wrap)
    return lambda feeds: {"switch": np.array(chance.random() < 0.5)}


def in_a_loop(graph, chance):
    def wrap(nodes, results):
        body = helper.make_graph(nodes, "body", untyped(["i", "go"]), untyped(["go", *results]))
        stacks = [f"{name} stack" for name in results]
        return [
            constant("trips", 3),
            constant("last", -1),
            helper.make_node("Loop", ["trips", chance.choice(["switch", ""])], stacks, body=body),
            *(helper.make_node("Gather", [f"{name} stack", "last"], [name]) for name in results),
        ]

    nest(graph, chance, wrap)
    return lambda feeds: {"switch": np.array(True)}


def with_computed_sizes(graph, chance):
    """Each free axis of an input is sliced to its whole length, which another input gives."""
    axes = {}
    for value in graph.input:
        name = value.name
        value.name += " whole"
        source, cuts = value.name, []
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_param:
                axes[dim.dim_param] = name, axis
                cut = f"{name} cut {axis}"
                cuts += [constant(f"{cut} axis", [axis]), constant(f"{cut} start", [0])]
                operands = [source, f"{cut} start", dim.dim_param, f"{cut} axis"]
                cuts.append(helper.make_node("Slice", operands, [cut]))
                source = cut
        graph.node.extend([*cuts, helper.make_node("Identity", [source], [name])])
    renamed = {value.name: value.name.removesuffix(" whole") for value in graph.input}
    graph.input.extend(helper.make_tensor_value_info(dim, TensorProto.INT64, [1]) for dim in axes)
    return lambda feeds: {
        **{new: feeds[old] for new, old in renamed.items()},
        **{dim: np.array([feeds[name].shape[axis]]) for dim, (name, axis) in axes.items()},
    }


@pytest.fixture(scope="module")
def toolchain(tencast_tool, tmp_path_factory):
    return Toolchain(tencast_tool, Machine(), tmp_path_factory.mktemp("runner"))


def test_results_stay_the_same(graph_seed, toolchain, tmp_path):
    graph = random_graphs.generate(graph_seed)
    chance = random.Random(graph_seed)
    model = onnx.ModelProto()
    model.CopyFrom(graph.model)
    is_free = graph.sizes[0].dims and chance.random() < 0.7
    change = with_computed_sizes if is_free else chance.choice([in_a_branch, in_a_loop])
    get_feeds = change(model.graph, chance)
    path = tmp_path / "graph.onnx"
    onnx.save(model, path)

    session = tencast.InferenceSession(path, threads=2)
    ranges = {name: f"1..{max(s.dims[name] for s in graph.sizes)}" for name in graph.sizes[0].dims}
    program = toolchain.build(path, ranges, tmp_path / "bundle")
    for size, expectation in oracle.expectations(graph):
        feeds = size.feeds | get_feeds(size.feeds)
        feeds = {value.name: feeds[value.name] for value in model.graph.input}
        expectation.check(interpret(path, feeds), f"interpreted, {size.dims}")
        expectation.check(session.run(None, feeds), f"compiled, {size.dims}")
        expectation.check(program.run(size.dims, feeds, expectation.outputs), f"C, {size.dims}")
