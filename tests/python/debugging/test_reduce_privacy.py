"""What `tencast reduce` leaves of a model in a result that is for a public report."""

import signal

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from helpers.debugging import make_layers
from helpers.onnx_models import run_onnxruntime
from helpers.small_models import build, node, value

REDUCE = ("reduce", "model.onnx", "-o", "small.onnx")
SECRET = np.float32(0.7315219)
SECRET_BYTE = 0x5A


def secrets(*shape):
    return np.full(shape, SECRET)


def annotate(message):
    """Puts a secret into every note that the message and its parts can have."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ("doc_string", "denotation", "producer_name", "producer_version"):
            setattr(message, field.name, "SECRET")
        elif field.name == "metadata_props":
            message.metadata_props.add(key="pkg.torch.onnx.stack_trace", value="/SECRET/net.py")
    for field, content in message.ListFields():
        if field.message_type:
            for part in [content] if hasattr(content, "ListFields") else content:
                annotate(part)


def make_secret_model():
    def constant(name, array):
        return node("Constant", [], [name], value=numpy_helper.from_array(array, name))

    def make_function(name):
        scale = node("Constant", [], ["c"])
        scale.attribute.append(helper.make_attribute_ref("value_float", onnx.AttributeProto.FLOAT))
        scale.attribute[0].ref_attr_name = "scale"
        nodes = [
            scale,
            constant("d", secrets(6)),
            node("Sum", ["in", "c", "d"], ["out"], "net/sum"),
        ]
        opsets = [helper.make_opsetid("", 21)]
        ports = ["in"], ["out"]
        return helper.make_function("local", name, *ports, nodes, opsets, ["scale"])

    def make_branch(name):
        weights = [numpy_helper.from_array(secrets(6), f"{name}.w")]
        nodes = [node("Mul", ["f", f"{name}.w"], [name])]
        return helper.make_graph(nodes, "SECRET", [], [value(name, ["rows", 6])], weights)

    branches = {"then_branch": make_branch("t"), "else_branch": make_branch("e")}
    nodes = [
        node("DequantizeLinear", ["packed", "step"], ["w"], "net/widen"),
        node("Sub", ["x", "w"], ["s"]),
        node("Used", ["s"], ["f"], domain="local", scale=SECRET),
        node("If", ["flag"], ["y"], "net/if", **branches),
    ]
    inputs = [value("x", ["rows", 6]), value("flag", [], bool)]
    model = build(nodes, inputs, [value("y", ["rows", 6])], step=SECRET)
    packed = bytes([SECRET_BYTE] * 3)
    model.graph.initializer.append(
        helper.make_tensor("packed", onnx.TensorProto.INT4, [6], packed, raw=True)
    )
    model.ir_version, model.opset_import[0].version = 10, 21
    model.opset_import.extend(helper.make_opsetid(name, 1) for name in ("local", "SECRET.org"))
    model.functions.extend(make_function(name) for name in ("Used", "SECRET"))
    model.graph.name = model.domain = "SECRET"
    model.graph.quantization_annotation.add(tensor_name="SECRET")
    model.training_info.add().algorithm.CopyFrom(make_branch("SECRET"))
    model.configuration.add(name="SECRET", num_devices=1)
    annotate(model)
    return model


def read_results(shell):
    return b"".join(path.read_bytes() for path in sorted(shell.folder.glob("small*")))


def test_nothing_stays_that_the_failure_does_not_need(shell):
    shell.save(make_secret_model())
    np.savez(shell.folder / "in.npz", x=secrets(2, 6), flag=True)
    needed = ("Dequantize", "Sub", "then_branch", r"\x22.Used")  # The last is a node's operator.
    needs = " && ".join(f'grep -qaP "{op}" "$1"' for op in needed)
    shell(*REDUCE, "--test", needs, "--input=in.npz")
    for secret in (b"SECRET", SECRET.tobytes(), bytes([SECRET_BYTE] * 3), b"stack_trace"):
        assert secret not in read_results(shell)
    model = onnx.load(shell.folder / "small.onnx")
    assert (len(model.graph.node), len(model.functions)) == (4, 1)
    assert [n.name or n.output[0] for n in model.graph.node] == ["net/widen", "s", "f", "net/if"]
    onnx.checker.check_model(model, full_check=True)
    run_onnxruntime(model, dict(np.load(shell.folder / "small.inputs.npz")))


def test_what_the_failure_needs_stays(shell):
    model = make_layers(count=2)
    annotate(model)
    model.graph.metadata_props.add(key="needed", value="a note")
    model.graph.initializer[2].CopyFrom(numpy_helper.from_array(secrets(24, 24), "l1.w"))
    shell.save(model)
    (shell.folder / "value").write_bytes(SECRET.tobytes())
    needs = 'grep -qa "a note" "$1" && LC_ALL=C grep -qaFf value "$1"'
    shell(*REDUCE, "--test", needs)
    result = read_results(shell)
    assert all(needed in result for needed in (b"a note", SECRET.tobytes()))
    assert b"SECRET" not in result


def test_values_that_must_differ_become_noise(shell):
    weights = np.float32([SECRET, -SECRET] * 8)
    nodes = [node("Mul", ["x", "w"], ["y"])]
    shell.save(build(nodes, [value("x", [1])], [value("y", [16])], w=weights))
    run = f'{shell.tools}/tencast run "$1" --input "${{1%.*}}.inputs.npz"'
    shell(*REDUCE, "--test", f"{run} | grep -q '16].* -'")
    assert SECRET.tobytes()[:3] not in read_results(shell)


def test_strings_become_numbers(shell):
    words = ["SECRET_a", "SECRET_b"]
    encoder = node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml")
    encoder.attribute.append(helper.make_attribute("keys_strings", words))
    encoder.attribute.append(helper.make_attribute("values_floats", [SECRET] * 2))
    encoder.attribute.append(helper.make_attribute("default_string", "SECRET"))
    model = build([encoder], [], [value("y", [2])], x=np.array(words, object))
    model.opset_import.add(domain="ai.onnx.ml", version=2)
    shell.save(model)
    shell(*REDUCE, "--test", "true")
    assert b"SECRET" not in read_results(shell)
    assert SECRET.tobytes() not in read_results(shell)
    run_onnxruntime(onnx.load(shell.folder / "small.onnx"), {})


def test_integer_categories_are_replaced(shell):
    encoder = node("OneHotEncoder", ["x"], ["y"], domain="ai.onnx.ml", cats_int64s=[987654, 321])
    model = build([encoder], [value("x", [1], np.int64)], [value("y", [1, 2])])
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    shell.save(model)
    shell(*REDUCE, "--test", "true")
    (left,) = onnx.load(shell.folder / "small.onnx").graph.node
    assert not {987654, 321} & set(left.attribute[0].ints)


def assert_anonymous(shell):
    result = read_results(shell)
    for secret in (b"SECRET", SECRET.tobytes().hex().upper().encode(), b"0.7315", b"7.315"):
        assert secret not in result
    assert str(shell.folder).encode() not in result


@pytest.mark.parametrize("stage", ["before=simplify", "after=fuse", "after=plan-memory", "crash"])
@pytest.mark.parametrize("width", [24, 200])
def test_ir_keeps_no_paths_or_weights(shell, stage, width):
    nodes = [
        node("MatMul", ["x", "w"], ["p"], "net/product"),
        node("Add", ["p", "b"], ["y"], "net/shift"),
    ]
    ports = [[value(name, ["rows", width])] for name in ("x", "y")]
    shell.save(build(nodes, *ports, w=secrets(width, width), b=SECRET), "SECRET.onnx")
    command = ("compile", "SECRET.onnx", "-o", "out", "--dim=rows=1..4")
    if stage == "crash":
        planted, flag = shell.planting("crash"), "--mlir-pass-pipeline-crash-reproducer=SECRET.mlir"
        planted(*command, flag, status=-signal.SIGSEGV)
        planted("reduce", "SECRET.mlir", "--crash", "-o", "small.mlir")
        planted.opt("--run-reproducer", "small.mlir", status=-signal.SIGSEGV)
    else:
        flags = ("--mlir-print-ir-module-scope", "--mlir-print-ir-tree-dir=SECRET")
        shell(*command, f"--mlir-print-ir-{stage}", *flags)
        dump = min((shell.folder / "SECRET").rglob("*.mlir"))
        needs = f'grep -q "graph.dot.*{{1.*, {width}]" "$1" && grep -q arith.addf "$1"'
        needs += ' && grep -qE "graph.(weight|constant)" "$1"'
        shell("reduce", dump, "--test", needs, "-o", "small.mlir")
        shell.opt("small.mlir")
        assert "net/product" in shell.read("small.mlir")
    assert_anonymous(shell)


def test_stablehlo_keeps_no_paths_or_weights(shell):
    import jax

    def SECRET_function(x):
        return {"y": jax.numpy.tanh(x @ secrets(200, 200).cumsum(0) * SECRET)}

    lowered = jax.jit(SECRET_function).lower(secrets(3, 200))
    (shell.folder / "SECRET.mlir").write_text(lowered.as_text(debug_info=True))
    needs = 'grep -q "graph.dot.*200]" "$1" && grep -q tanh "$1"'
    shell("reduce", "SECRET.mlir", "--test", needs, "-o", "small.mlir")
    assert_anonymous(shell)
    assert __file__.encode() not in read_results(shell)
    shell("run", "small.mlir", "--input=small.inputs.npz")


def test_candidates_are_private(shell):
    shell(*REDUCE, "--test", 'test "$(stat -c %a "${1%/*}")" = 700')
