"""The tensors that commands read and write: .npy, .npz, .pb and the values of `--const`."""

import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from helpers.small_models import identity, sample, save, sum_and_difference

pytestmark = pytest.mark.usefixtures("net_and_input")


@pytest.mark.parametrize("dtype", ["?", "i1", ">i2", "<u4", ">u8", ">f2", "<f4", ">f8"])
def test_npy_in_any_order_and_version(cli, dtype):
    save(identity([2, 3, 4], np.dtype(dtype).newbyteorder("=")), "copy.onnx")
    x = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for version, order in [((1, 0), "C"), ((2, 0), "F"), ((3, 0), "F")]:
        with open("x.npy", "wb") as file:
            np.lib.format.write_array(file, x.copy(order), version)
        cli("run", "copy.onnx", "--input", "x.npy", "-o", "y.npy")
        assert_array_equal(np.load("y.npy"), x)


@pytest.mark.parametrize("shape", [(), (0, 3), (5,)])
def test_npy_of_small_shapes_and_odd_names(cli, shape):
    save(identity(shape, name="a=b/ü"), "copy.onnx")
    np.save("k=v.npy", sample(*shape))
    cli("run", "copy.onnx", "--input", "a=b/ü=k=v.npy", "-o", "out.npz")
    assert_array_equal(np.load("out.npz")["y"], sample(*shape), strict=True)


@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz(cli, write, zip64, monkeypatch):
    save(sum_and_difference([300, 300]), "two.onnx")
    a, b = sample(300, 300), sample(300, 300, seed=1)
    with monkeypatch.context() as patch:
        if zip64:
            patch.setattr(zipfile, "ZIP64_LIMIT", 0)
        write("in.npz", b=b, a=np.asfortranarray(a))
    cli("run", "two.onnx", "--input", "in.npz", "-o", "out.npz")
    assert zipfile.ZipFile("out.npz").testzip() is None
    assert_array_equal(list(np.load("out.npz").values()), [a + b, a - b])

    cli("run", "two.onnx", "--input", "a=in.npz", "--input", "b=in.npz", "-o", "again.npz")
    assert_array_equal(np.load("again.npz")["difference"], a - b)
    assert "no array 'a'" in cli("run", "two.onnx", "--input", "a=out.npz", status=1)


@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
def test_truncated_arrays(cli, write, tmp_path):
    with open("whole", "wb") as file:
        write(file, sample(3, 8))
    whole = (tmp_path / "whole").read_bytes()
    for size in (0, 7, 30, len(whole) // 2, len(whole) - 1):
        (tmp_path / "part").write_bytes(whole[:size])
        assert "part: " in cli("run", "net.onnx", "--input", "x=part", status=1)


def test_a_damaged_archive_and_types_that_are_not_numbers(cli, tmp_path):
    np.savez("x.npz", x=sample(3, 8))
    damaged = (tmp_path / "x.npz").read_bytes().replace(sample(3, 8).tobytes(), bytes(96))
    (tmp_path / "x.npz").write_bytes(damaged)
    assert "damaged" in cli("run", "net.onnx", "--input", "x.npz", status=1)
    for dtype in (object, str, complex, [("a", "f4")]):
        np.save("x.npy", np.zeros((3, 8), dtype))
        assert "type" in cli("run", "net.onnx", "--input", "x.npy", status=1)


@pytest.mark.parametrize(
    "name", ["bfloat16", "int4", "uint2", "float8_e5m2", "float8_e4m3fn", "float4_e2m1fn"]
)
def test_types_that_numpy_saves_as_bytes(cli, name):
    dtype = getattr(ml_dtypes, name)
    x = np.array([[1, 3, 0], [2, 1, 3 if name == "uint2" else -2]]).astype(dtype)
    save(identity([2, 3], dtype), "copy.onnx")
    np.save("x.npy", np.asfortranarray(x))
    text = ",".join(f"{int(element)}" for element in x.flat)
    for flag in ("--input=x.npy", "--const=x=x.npy", f"--const=x={text}"):
        shown = cli("run", "copy.onnx", flag, "-o", "y.npy")
        assert shown == f"y: {name} [2, 3] {text.replace(',', ' ')}\n"
        assert np.load("y.npy").view(dtype).tolist() == x.tolist()
    cli("bench", "copy.onnx", "--runs", "1")
    assert "but float32 is expected" in cli("run", "net.onnx", "--input", "x.npy", status=1)


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "i8", "f2", "f4", "f8", ml_dtypes.int4])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 35)])
def test_onnxs_tensors(cli, dtype, shape):
    x = np.abs(sample(*shape)).astype(dtype)
    save(identity(shape, dtype), "copy.onnx")
    raw = onnx.numpy_helper.from_array(np.asarray(x), "x")
    onnx.save_tensor(raw, "raw.pb")
    onnx.save_tensor(onnx.helper.make_tensor("", raw.data_type, shape, x.ravel()), "typed.pb")
    for flag in ("--input=raw.pb", "--input=typed.pb", "--const=x=raw.pb"):
        cli("run", "copy.onnx", flag, "-o", "y.npy")
        assert_array_equal(np.load("y.npy").view(dtype), x, strict=True)


def test_onnxs_tensors_by_name_and_damaged(cli, tmp_path):
    save(sum_and_difference([2]), "two.onnx")
    onnx.save_tensor(onnx.numpy_helper.from_array(np.float32([1, 2]), "b"), "b.pb")
    assert "sum: float32 [2] 2 4" in cli("run", "two.onnx", "--input=b.pb", "--input=a=b.pb")
    whole = (tmp_path / "b.pb").read_bytes()
    for size in range(len(whole)):
        (tmp_path / "part.pb").write_bytes(whole[:size])
        assert "part.pb: " in cli("run", "two.onnx", "--input=part.pb", status=1)


@pytest.mark.parametrize(
    ("shape", "dtype", "text", "shown"),
    [
        ([], "i8", "-9223372036854775808", "int64 [] -9223372036854775808"),
        ([1, 1], "u8", "18446744073709551615", "uint64 [1, 1] 18446744073709551615"),
        ([], "i4", "[7]", "int32 [] 7"),
        (["n"], "?", "true,0, False", "bool [3] 1 0 0"),
        (["n"], "f4", "[]", "float32 [0]"),
        (["n", 2], "f2", "1,-2.5e1,nan,-inf", "float16 [2, 2] 1 -25 nan -inf"),
        (["n", "m"], "i1", "[[1], [-128]]", "int8 [2, 1] 1 -128"),
        (None, "f8", "[[[0.5, 2]]]", "float64 [1, 1, 2] 0.5 2"),
    ],
)
def test_a_constant_takes_its_inputs_type_and_shape(cli, shape, dtype, text, shown):
    save(identity(shape, dtype), "copy.onnx")
    assert cli("run", "copy.onnx", "--const", f"x={text}") == f"y: {shown}\n"


@pytest.mark.parametrize(
    ("shape", "dtype", "assignment", "message"),
    [
        ([], "i8", "z=1", "no input 'z'; it has 'x'"),
        ([], "i8", "x=1.5", "input 'x' cannot be fixed: '1.5' is not a value of the type int64"),
        ([], "i1", "x=128", "'128' is not a value of the type int8"),
        ([], "u1", "x=-1", "'-1' is not a value of the type uint8"),
        ([], "?", "x=2", "'2' is not a value of the type bool"),
        ([], "f2", "x=1e5", "'1e5' is not a value of the type float16"),
        ([], "f4", "x=1,2", "it takes 1 value, not 2"),
        (["n", 2], "f4", "x=1,2,3", "a multiple of 2 values, not 3"),
        (["n", "m"], "f4", "x=1,2", "show its shape with brackets"),
        (["n", "m"], "f4", "x=[[1],[2,3]]", "the lists differ"),
        (["n", "m"], "f4", "x=[1,[2]]", "the lists differ"),
        (["n"], "f4", "x=[1,2", "must be a number, or a list"),
        (["n"], "f4", "x=1,,2", "must be a number, or a list"),
        (["n"], "f4", "x=" + "[" * 99, "nested past the limit"),
        ([2, 1], "f4", "x=[[1,2]]", "[1, 2]"),
        ([3, 8], "f8", "x=x.npy", "the type float32, but float64 is expected"),
        ([8, 3], "f4", "x=x.npy", "[3, 8]"),
    ],
)
def test_a_constant_that_does_not_fit(cli, shape, dtype, assignment, message):
    save(identity(shape, dtype), "copy.onnx")
    assert message in cli("run", "copy.onnx", "--const", assignment, status=1)
