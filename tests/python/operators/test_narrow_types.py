"""The types of 8 bits and fewer, against ml_dtypes, and constants that are packed or sparse."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from helpers.onnx_models import assert_same, floats, make_model, random

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FLOATS = [*FLOAT8, "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
POWER = "float8_e8m0fnu"
NARROW = [*FLOATS, *INTEGERS, POWER]

# NumPy warns of the NaNs and overflows that these tests are about.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def number(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every(dtype):
    info = ml_dtypes.iinfo if dtype in INTEGERS else ml_dtypes.finfo
    return np.arange(2 ** info(dtype).bits, dtype=np.uint8).view(dtype)


def check_bits(backend, model, feeds, expected):
    """The model gives exactly these bits, except that NaNs may differ."""
    for got, wanted in zip(backend.run(model, feeds), expected, strict=True):
        assert_same([got], [wanted], 0, 0)
        bits, numbers = f"u{wanted.itemsize}", ~np.isnan(wanted.astype(float))
        np.testing.assert_array_equal(got.view(bits)[numbers], wanted.view(bits)[numbers])


def check_results(backend, feeds, expected, constants=None):
    """`expected` maps the right-hand side of each node to its result."""
    names = [f"y{i}" for i in range(len(expected))]
    nodes = " ".join(f"{name} = {node}" for name, node in zip(names, expected, strict=True))
    check_bits(
        backend, make_model(nodes, feeds, constants, names, opset=28), feeds, expected.values()
    )


def saturate(x, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(x, -largest, largest).astype(dtype)


@pytest.mark.parametrize("dtype", NARROW)
def test_every_code_widens(backend, dtype):
    x = every(dtype)
    exact = x.astype(np.float32)
    targets = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, bool]
    expected = {f"Cast<to={number(t)}>(x)": exact.astype(t) for t in targets}
    expected["Cast<to=3>(x)"] = np.clip(np.nan_to_num(exact), -128, 127).astype(np.int8)
    expected["Cast<to=19>(x)"] = x if dtype == "float8_e5m2" else saturate(exact, "float8_e5m2")
    if dtype not in INTEGERS:
        expected |= {"IsNaN(x)": np.isnan(exact), "IsInf(x)": np.isinf(exact)}
    check_results(backend, {"x": x}, expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_round_once(backend, dtype):
    """Just either side of a tie, rounding to float32 on the way would land on the tie."""
    values = np.unique(every(dtype).astype(float))
    values = values[np.isfinite(values)]
    beyond = 2 * values[-1] - values[-2]
    below, above = np.r_[-beyond, values], np.r_[values, beyond]
    ties = (below + above) / 2
    extremes = np.r_[np.inf, -np.inf, 1e300, -1e300, 1e-300, -1e-300, -0.0]
    x = np.r_[np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf), ties, values, extremes]
    rounded = np.copysign(np.r_[below, above, ties, values, extremes], x).astype(np.float32)
    halves = np.arange(0, 2**16, 3, dtype=np.uint16).view(np.float16)
    if dtype not in FLOAT8:
        halves = halves[~np.isnan(halves)]
    to = f"to={number(dtype)}"
    expected = {
        f"Cast<{to}>(x)": saturate(rounded, dtype),
        f"Cast<{to}, saturate=0>(x)": rounded.astype(dtype),
        f"Cast<{to}>(halves)": saturate(halves.astype(np.float32), dtype),
        f"Cast<{to}, saturate=0>(halves)": halves.astype(np.float32).astype(dtype),
    }
    check_results(backend, {"x": x, "halves": halves}, expected)


def test_rounding_to_powers_of_two(backend):
    x = np.array([1, 1 + 2**-52, 1.5 - 2**-52, 1.5, 2**-127, 2**-130, 0, 2.0**128, np.inf, np.nan])
    large = np.array([2**60, 2**60 + 1, 3 * 2**59 - 1, 3 * 2**59, 2**64 - 1], np.uint64)
    ends = [-127, -127, -127, 127, 127, 128]
    exponents = {
        'Cast<to=24, round_mode="up">(x)': [0, 1, 1, 1, *ends],
        'Cast<to=24, round_mode="down">(x)': [0, 0, 0, 0, *ends],
        'Cast<to=24, round_mode="nearest">(x)': [0, 0, 0, 1, *ends],
        'Cast<to=24, round_mode="nearest", saturate=0>(x)': [0, 0, 0, 1, -127, *[128] * 5],
        "Cast<to=24>(large)": [60, 61, 61, 61, 64],
        'Cast<to=24, round_mode="down">(large)': [60, 60, 60, 60, 63],
        'Cast<to=24, round_mode="nearest">(large)': [60, 60, 60, 61, 64],
    }
    expected = {k: (np.array(v) + 127).astype(np.uint8).view(POWER) for k, v in exponents.items()}
    check_results(backend, {"x": x, "large": large}, expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_ignore_high_bits(backend, dtype):
    codes = np.arange(256, dtype=np.uint8)
    limits = ml_dtypes.iinfo(dtype)
    inside = np.linspace(limits.min - 0.9, limits.max + 0.9, 40, dtype=np.float32)
    feeds = {"dirty": codes.view(dtype), "bytes": codes.view(np.int8), "inside": inside}
    expected = {
        "Cast<to=3>(dirty)": codes.view(dtype).astype(np.int8),
        "CastLike(bytes, dirty)": (codes % 2**limits.bits).view(dtype),
        "CastLike(inside, dirty)": inside.astype(np.int8).astype(dtype),
    }
    check_results(backend, feeds, expected)


@pytest.mark.parametrize("dtype", ["int4", "float8_e5m2", "float6_e2m3fn", POWER])
def test_moving_keeps_the_codes(backend, dtype):
    x = every(dtype).reshape(4, -1)
    constants = {"pads": [1, 0, 0, 2], "rows": [3, 0], "mask": np.arange(x.shape[1]) % 2 == 0}
    expected = {
        "Transpose(x)": x.T,
        "Pad(x, pads)": np.pad(x.view(np.uint8), [(1, 0), (0, 2)]).view(dtype),
        "Gather(x, rows)": x[[3, 0]],
        "Concat<axis=0>(x, x)": np.concatenate([x, x]),
        "Where(mask, x, x)": x,
    }
    check_results(backend, {"x": x}, expected, constants)


def test_bit_casts_keep_the_bits(backend):
    x = every("int4")
    flags = np.array([True, False])
    expected = {
        "BitCast<to=23>(x)": x.view("float4_e2m1fn"),
        "BitCast<to=17>(flags)": flags.view("float8_e4m3fn"),
    }
    check_results(backend, {"x": x, "flags": flags}, expected)


@pytest.mark.parametrize("dtype", ["int4", "uint2", "float6_e3m2fn", "float8_e4m3fn"])
@pytest.mark.parametrize("storage", ["raw", "integers", "external"])
def test_initializers(backend, dtype, storage, tmp_path):
    """Odd counts leave a last byte that is only partly used."""
    codes = every(dtype)[:100]
    arrays = {"small": np.resize(codes[::-1], 3), "large": np.resize(codes, (67, 71))}
    nodes = "a = Cast<to=1>(small) b = Cast<to=1>(large) c = Transpose(large)"
    model = make_model(nodes, {}, {} if storage == "integers" else arrays, "abc", opset=28)
    if storage == "integers":
        for name, array in arrays.items():
            tensor = onnx.helper.make_tensor(name, number(dtype), array.shape, array.ravel())
            assert tensor.int32_data
            model.graph.initializer.append(tensor)
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=storage == "external", size_threshold=0)
    check_bits(
        backend, path, {}, [*(a.astype(np.float32) for a in arrays.values()), arrays["large"].T]
    )


def test_a_large_weight_stays_packed(cli, tmp_path):
    constants = {"w": np.resize(every("int4"), (1024, 1024)), "scale": floats(0.5)}
    nodes = "d = DequantizeLinear(w, scale) y = MatMul(x, d)"
    onnx.save(make_model(nodes, {"x": random(1, 1024)}, constants), tmp_path / "net.onnx")
    cli("compile", "net.onnx", "-o", "out")
    assert (tmp_path / "out" / "net.weights.bin").stat().st_size < 0.51 * constants["w"].size


def test_shapes_are_computed_from_narrow_constants(backend):
    x = random(2, 3)
    model = make_model(
        "s = Cast<to=7>(n) y = Reshape(x, s)", {"x": x}, {"n": np.array([3, -1], "int4")}
    )
    check_bits(backend, model, {"x": x}, [x.reshape(3, 2)])


@pytest.mark.parametrize("dtype", ["int4", "uint2", "float8_e4m3fn", "float6_e3m2fn"])
def test_quantizing_in_blocks_with_powers_for_scales(backend, dtype):
    x = random(3, 10) * 50
    scale = (2.0 ** np.arange(-4, 5).reshape(3, 3)).astype(POWER)
    zero = (np.arange(9).reshape(3, 3) % 3).astype(dtype)
    scales, zeros = (a.astype(np.float32).repeat(4, 1)[:, :10] for a in (scale, zero))
    if dtype in INTEGERS:
        limits = ml_dtypes.iinfo(dtype)
        codes = np.clip(np.rint(x / scales) + zeros, limits.min, limits.max).astype(dtype)
    else:
        codes = saturate(x / scales + zeros, dtype)
    expected = {
        "QuantizeLinear<block_size=4>(x, scale, zero)": codes,
        "DequantizeLinear<block_size=4, output_dtype=1>(y0, scale, zero)": (
            (codes.astype(np.float32) - zeros) * scales
        ),
    }
    check_results(backend, {"x": x, "scale": scale}, expected, {"zero": zero})


def test_a_product_of_8_bit_floats(backend):
    a, b = (np.rint(4 * random(*shape)).astype("float8_e4m3fn") for shape in [(3, 5), (5, 4)])
    constants = {"s": np.float32(0.5), "z": np.zeros((), "float8_e4m3fn")}
    product = saturate(a.astype(np.float32) @ b.astype(np.float32) / 2, "float8_e4m3fn")
    check_results(
        backend, {"a": a, "b": b}, {"QLinearMatMul(a, s, z, b, s, z, s, z)": product}, constants
    )


def test_python_lists_take_a_narrow_type(compiled_backend):
    model = make_model("y = Cast<to=1>(x)", {"x": np.zeros(2, "int4")})
    compiled_backend.check(model, {"x": [-8, 7]}, [floats(-8, 7)])
    compiled_backend.check_refused(model, {"x": [0, 8]}, "cannot be made an array of int4")


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Add(x, x)", "has the type int4, but must be cast or dequantised"),
        ("BitwiseNot(x)", "has the type int4, but must be cast or dequantised"),
        ("BitCast<to=3>(x)", "int4 and int8 differ in width"),
        ("DequantizeLinear(one, one)", "float32 is not a quantised type"),
        ("DequantizeLinear(x, power)", "the result cannot be float8_e8m0fnu"),
    ],
)
def test_refusals(backend, node, message):
    feeds = {"x": every("int4"), "one": floats(1), "power": np.ones(1, POWER)}
    backend.check_refused(make_model(f"y = {node}", feeds, opset=28), feeds, message)


def make_sparse_model(values, indices, shape, as_attribute=False):
    values, indices = (onnx.numpy_helper.from_array(np.array(a), "w") for a in (values, indices))
    sparse = onnx.helper.make_sparse_tensor(values, indices, shape)
    model = make_model("y = Identity(w)", {})
    if as_attribute:
        model.graph.node.append(onnx.helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    return model


@pytest.mark.parametrize("dtype", ["float32", "int4", "bool"])
@pytest.mark.parametrize("as_attribute", [False, True])
def test_sparse_constants(backend, dtype, as_attribute):
    dense = np.zeros((5, 7))
    dense[[0, 2, 4], [3, 0, 6]] = [1, -2, 3]
    indices = np.argwhere(dense) if as_attribute else np.flatnonzero(dense)
    model = make_sparse_model(dense[dense != 0].astype(dtype), indices, dense.shape, as_attribute)
    check_bits(backend, model, {}, [dense.astype(dtype)])


@pytest.mark.parametrize(
    ("indices", "shape", "message"),
    [
        ([6], [2, 3], "the index 6 is out of range"),
        ([[0, -1]], [2, 3], "the index -1 is out of range"),
        ([0, 1], [2, 3], r"must be int64\[1\] or int64\[1, 2\]"),
        ([0], [2**20, 2**20], "past the limit of 1 GiB"),
    ],
)
def test_bad_sparse_constants(backend, indices, shape, message):
    backend.check_refused(make_sparse_model(floats(1), indices, shape), {}, message)
