"""Changes to a .tflite file that keep it well formed, and so reach into the operators."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from helpers.tflite import pack, unpack

NUMBERS = [0, 1, 2, 3, 4, 7, -1, -2, 31, 32, 65536, 2**31 - 1, -(2**31)]
REALS = [0.0, -1.0, 1.0, 1e-30, 1e30, 2.0**-11, np.inf, np.nan]


def _change_list(numbers, random, choices):
    numbers = [] if numbers is None else list(numbers)
    place = random.randint(0, len(numbers))
    numbers[place : place + random.randint(0, 1)] = random.choices(choices, k=random.random() < 0.8)
    return numbers


def _change_option(operator, random):
    options = operator.builtinOptions or operator.builtinOptions2
    numeric = [k for k, v in vars(options).items() if isinstance(v, int | float)] if options else []
    if numeric:
        key = random.choice(numeric)
        old = getattr(options, key)
        small = not isinstance(old, float) and random.random() < 0.5
        new = random.choice(NUMBERS[:7] if small else REALS if isinstance(old, float) else NUMBERS)
        setattr(options, key, not old if isinstance(old, bool) else new)
    elif operator.customOptions is not None:
        operator.customOptions = np.array(operator.customOptions)
        operator.customOptions[random.randrange(len(operator.customOptions))] = random.randrange(
            256
        )


def _change_data(model, tensor, random):
    buffer = model.buffers[tensor.buffer]
    if buffer.data is not None and len(buffer.data) % 4 == 0 and len(buffer.data):
        words = np.array(buffer.data).view(np.int32)
        words[random.randrange(len(words))] = random.choice(NUMBERS)
        buffer.data = words.view(np.uint8)


def _change(model, random):
    graph = random.choice([graph for graph in model.subgraphs if graph.operators])
    operator = random.choice(graph.operators)
    indices = range(-1, len(graph.tensors))
    tensor = graph.tensors[random.choice([*operator.inputs, *operator.outputs, 0])]
    match random.randrange(12):
        case 0 | 1:
            _change_option(operator, random)
        case 2 | 3:
            _change_data(model, tensor, random)
        case 4:
            operator.inputs = _change_list(operator.inputs, random, indices)
        case 5:
            operator.outputs = _change_list(operator.outputs, random, indices)
        case 6:
            operator.opcodeIndex = random.randrange(len(model.operatorCodes))
        case 7:
            tensor.shape = _change_list(tensor.shape, random, NUMBERS)
        case 8:
            shape = [] if tensor.shape is None else tensor.shape
            tensor.shapeSignature = [random.choice([n, -1]) for n in shape]
        case 9:
            old, new = tensor.type, random.randrange(21)
            for other in graph.tensors if random.random() < 0.5 else [tensor]:
                other.type = new if other.type == old else other.type
        case 10:
            scales, zeros = [random.choice(REALS)], [random.choice(NUMBERS)]
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zeros)
        case _:
            tensor.buffer, tensor.isVariable = 0, random.random() < 0.5
            graph.inputs = [*graph.inputs, *[graph.tensors.index(tensor)] * (not tensor.isVariable)]


def mutate(data, random):
    """The bytes with one to three changes. `random` is a `random.Random`."""
    while True:
        model = unpack(data)
        for _ in range(random.choice([1, 1, 2, 3])):
            _change(model, random)
        try:
            return pack(model)
        except TypeError:  # A number does not fit its field.
            continue
