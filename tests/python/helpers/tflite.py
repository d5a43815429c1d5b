"""Writes small .tflite files, and runs them on LiteRT's reference kernels.

    g = Graph()
    x = g.input("x", [1, 8], np.int8, quant=(0.5, -3))
    w = g.constant(weights, quant=(scales, 0, 0))  # scales, zero points, their axis
    y = g.op("FULLY_CONNECTED", [x, w, None], like(x, quant=(2, 0)), activation="RELU")
    g.output(y=y)
    data = build(g)
    expected = Reference(data).run(g.random_feeds())  # {"y": ...}

An operator's options are keywords, named as in the schema, with enumerators as strings, types as
NumPy's and subgraphs as `Graph`s. An operand that is not a `Tensor` becomes a constant: Python's
numbers as int32 or float32. A result has its first operand's type unless told otherwise, and
`build` asks LiteRT for the shapes that are left out.
"""

from dataclasses import dataclass, field, replace

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

# The tables of options that are not named after their operators.
_TABLES = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "L2Norm": "L2_NORMALIZATION",
    "Reducer": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
}
_ENUMERATIONS = {
    "padding": schema.Padding,
    "fusedActivationFunction": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
    "kernelType": schema.LSTMKernelType,
    "weightsFormat": schema.FullyConnectedOptionsWeightsFormat,
}


@dataclass(eq=False)
class Tensor:
    dtype: object = np.float32  # NumPy's, or the name of one of the schema's, such as "RESOURCE".
    shape: list | None = None  # -1 is a free size.
    quant: tuple | None = None  # (scale, zero point), or (scales, zero points, axis).
    name: str | None = None
    data: np.ndarray | None = None
    is_variable: bool = False


def like(tensor, **changes):
    """A result with the type and quantisation of `tensor`."""
    return replace(Tensor(tensor.dtype, quant=tensor.quant), **changes)


def random_array(shape, dtype, random):
    """Normal floats, 8- and 16-bit integers of the whole range, and small wider integers."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind not in "iu":
        return np.asarray(random.standard_normal(shape), dtype)
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if dtype.itemsize <= 2 else (max(limits.min, -9), 9)
    return np.asarray(random.integers(low, high + 1, shape), dtype)


@dataclass(eq=False)
class Graph:
    """A subgraph. Its tensors are those that its inputs, operators and outputs mention."""

    name: str = "main"
    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    operators: list = field(default_factory=list)

    def input(self, name, shape, dtype=np.float32, quant=None):
        self.inputs.append(Tensor(dtype, list(shape), quant, name))
        return self.inputs[-1]

    def constant(self, value, dtype=None, quant=None, shape=None):
        """`shape` is for a type that NumPy lacks, whose `value` is its packed bytes."""
        if dtype is None and not isinstance(value, np.ndarray | np.generic):
            dtype = {"i": np.int32, "f": np.float32}.get(np.asarray(value).dtype.kind)
        data = np.asarray(value, None if isinstance(dtype, str) else dtype)
        return Tensor(dtype or data.dtype, list(shape or data.shape), quant, data=data)

    def variable(self, shape, dtype=np.float32, quant=None, name=None):
        """A variable tensor, such as the state that an LSTM updates in place."""
        return Tensor(dtype, list(shape), quant, name, is_variable=True)

    def op(self, name, operands, results=None, /, **options):
        """Adds an operator, and returns `results`: a `Tensor`, a list of them, or a NumPy type.

        A name that is not a builtin's is a custom operator's, whose options become a FlexBuffer.
        """
        operands = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in operands]
        if results is None:
            results = like(operands[0])
        elif not isinstance(results, Tensor | list):
            results = Tensor(results)
        intermediates = options.pop("intermediates", [])
        listed = results if isinstance(results, list) else [results]
        self.operators.append((name, operands, listed, intermediates, options))
        return results

    def output(self, *tensors, **named):
        for name, tensor in named.items():
            tensor.name = tensor.name or name
        for tensor in [*tensors, *named.values()]:
            tensor.name = tensor.name or f"y{len(self.outputs)}"
            self.outputs.append(tensor)
        return self

    def random_feeds(self, seed=0, free=3):
        """An array for each input, in which each free size is `free`."""
        random = np.random.default_rng(seed)
        return {
            x.name: random_array([free if n < 0 else n for n in x.shape], x.dtype, random)
            for x in self.inputs
        }


def _get_type(dtype):
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name.upper()
    return getattr(schema.TensorType, name)


def _make_tensor(tensor, name, buffers):
    made = schema.TensorT(type=_get_type(tensor.dtype), name=name, isVariable=tensor.is_variable)
    if tensor.shape is not None:
        made.shape, made.hasRank = [1 if n < 0 else n for n in tensor.shape], True
        made.shapeSignature = list(tensor.shape) if -1 in tensor.shape else None
    if tensor.quant:
        scales, zeros = np.broadcast_arrays(*map(np.atleast_1d, tensor.quant[:2]))
        made.quantization = schema.QuantizationParametersT(
            scale=scales.astype(np.float32), zeroPoint=zeros.astype(np.int64)
        )
        made.quantization.quantizedDimension = tensor.quant[2] if len(tensor.quant) > 2 else 0
    if tensor.data is not None:
        made.buffer = len(buffers)
        buffers.append(schema.BufferT(np.frombuffer(tensor.data.tobytes(), np.uint8)))
    return made


def _set_options(operator, name, options, graphs):
    stem = next((k for k, names in _TABLES.items() if name in names.split()), name.replace("_", ""))
    for union, slot in [
        ("BuiltinOptions", "builtinOptions"),
        ("BuiltinOptions2", "builtinOptions2"),
    ]:
        for table_name, number in vars(getattr(schema, union)).items():
            if table_name.lower() == f"{stem.lower()}options":
                table = getattr(schema, f"{table_name}T")()
                setattr(operator, slot, table)
                setattr(operator, f"{slot}Type", number)
    table = operator.builtinOptions or operator.builtinOptions2
    for keyword, value in options.items():
        first, *rest = keyword.split("_")
        key = first + "".join(map(str.capitalize, rest))
        key = "fusedActivationFunction" if key == "activation" else key
        assert hasattr(table, key), f"{name} has no option {keyword}"
        if isinstance(value, Graph):
            graphs += [] if value in graphs else [value]
            value = graphs.index(value)
        elif isinstance(value, str) and key in _ENUMERATIONS:
            value = getattr(_ENUMERATIONS[key], value)
        elif isinstance(value, type | np.dtype):
            value = _get_type(value)
        setattr(table, key, value)


def _make_subgraph(graph, model, graphs, codes):
    tensors = {}

    def number(listed):
        return [-1 if x is None else tensors.setdefault(x, len(tensors)) for x in listed]

    made = schema.SubGraphT(name=graph.name, inputs=number(graph.inputs), operators=[])
    for name, operands, results, intermediates, options in graph.operators:
        operator = schema.OperatorT(codes.setdefault(name, len(codes)))
        operator.inputs, operator.outputs = number(operands), number(results)
        operator.intermediates = number(intermediates) or None
        if hasattr(schema.BuiltinOperator, name):
            _set_options(operator, name, options, graphs)
        else:
            operator.customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
        made.operators.append(operator)
    made.outputs = number(graph.outputs)
    made.tensors = [_make_tensor(x, x.name or f"t{i}", model.buffers) for x, i in tensors.items()]
    return made


def _make_code(name):
    if not hasattr(schema.BuiltinOperator, name):
        return schema.OperatorCodeT(32, name, builtinCode=schema.BuiltinOperator.CUSTOM)
    code = getattr(schema.BuiltinOperator, name)
    version = 2 if name == "BROADCAST_TO" else 1  # The oldest that LiteRT takes.
    return schema.OperatorCodeT(min(code, 127), version=version, builtinCode=code)


def _add_shapes(model):
    """Fills in what LiteRT knows before a run. With free sizes, it would know only one case."""
    interpreter = Reference(pack(model)).interpreter
    interpreter.allocate_tensors()
    for index, subgraph in enumerate(model.subgraphs):
        for details in interpreter.get_tensor_details(index):
            if details["index"] < len(subgraph.tensors) and details["shape"].size:
                tensor = subgraph.tensors[details["index"]]
                if not tensor.hasRank:
                    tensor.shape, tensor.hasRank = details["shape"].tolist(), True


def build(*graphs, signatures=None, infer_shapes=True):
    """The bytes of a model. `signatures` maps names to graphs; subgraphs are found by themselves.

    A file that LiteRT should refuse needs `infer_shapes=False`.
    """
    graphs = list(dict.fromkeys([*graphs, *(signatures or {}).values()]))
    model, codes = schema.ModelT(3, subgraphs=[], buffers=[schema.BufferT()]), {}
    for graph in graphs:  # It grows.
        model.subgraphs.append(_make_subgraph(graph, model, graphs, codes))
    model.operatorCodes = [_make_code(name) for name in codes]
    model.signatureDefs = []
    for key, graph in (signatures or {}).items():
        made = model.subgraphs[graphs.index(graph)]
        inputs, outputs = (
            [schema.TensorMapT(made.tensors[i].name, i) for i in side]
            for side in (made.inputs, made.outputs)
        )
        model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, key, graphs.index(graph)))
    if infer_shapes and not any(-1 in x.shape for graph in graphs for x in graph.inputs):
        _add_shapes(model)
    return pack(model)


def pack(model):
    """The bytes of a `schema.ModelT`."""
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpack(data):
    """A `schema.ModelT`, to change in ways that `Graph` has no words for."""
    return schema.ModelT.InitFromPackedBuf(bytearray(data))


class Reference:
    """A model on LiteRT's reference kernels. Its variables last from one run to the next.

    A few operators have no reference kernel in LiteRT's resolver; `optimized` runs those.
    """

    def __init__(self, data, optimized=False):
        kernels = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if optimized else "BUILTIN_REF"
        self.interpreter = Interpreter(
            model_content=data, num_threads=1, experimental_op_resolver_type=OpResolverType[kernels]
        )
        self._runners = {
            key: self.interpreter.get_signature_runner(key)
            for key in self.interpreter.get_signature_list()
        }
        if not self._runners:  # A runner waits for the true sizes.
            self.interpreter.allocate_tensors()

    def run(self, feeds, signature=None):
        """The outputs by name: a signature's names if the file has any, or else the tensors'."""
        if self._runners:
            return self._runners[signature or next(iter(self._runners))](**feeds)
        interpreter = self.interpreter
        inputs = {x["index"]: (x, feeds[x["name"]]) for x in interpreter.get_input_details()}
        if any(tuple(details["shape"]) != array.shape for details, array in inputs.values()):
            for index, (_, array) in inputs.items():
                interpreter.resize_tensor_input(index, array.shape)
            interpreter.allocate_tensors()
        for index, (_, array) in inputs.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        return {y["name"]: interpreter.get_tensor(y["index"]) for y in outputs}
