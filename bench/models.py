"""The benchmark's models, and the inputs that they are given."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from bench import deployed, export, quantize, samples
from bench.case import Array, Case, Dims, Feeds

MINILM = "Xenova/all-MiniLM-L6-v2"


@dataclasses.dataclass(frozen=True)
class Recipe:
    write: Callable[[Path], None]
    # The size of each free dimension; one that is not listed is 1.
    dims: Dims = dataclasses.field(default_factory=dict)
    # Other sizes, which one compilation must also get right.
    other_dims: tuple[Dims, ...] = ()
    # The sizes at which code for free dimensions races code for fixed ones.
    raced_dims: tuple[Dims, ...] = ()
    # The range of an integer input's values; one that is not listed is all ones.
    ranges: Mapping[str, range] = dataclasses.field(default_factory=dict)


def _from_encoder(repository: str, name: str, shape: tuple[int, ...], dtype: str) -> Recipe:
    write = partial(export.from_encoder, repository, name, np.ones((2, *shape), dtype))
    return Recipe(write, ranges={"input_ids": range(30000)})


# What `make bench` runs unless it is told otherwise.
MAIN = {
    "resnet18": Recipe(partial(export.from_torchvision, "resnet18")),
    "resnet50": Recipe(partial(export.from_timm, "resnet50.a1_in1k")),
    "mobilenetv2": Recipe(partial(export.from_torchvision, "mobilenet_v2")),
    "mobilenetv3-small": Recipe(partial(export.from_torchvision, "mobilenet_v3_small")),
    "efficientnet-b0": Recipe(partial(export.from_torchvision, "efficientnet_b0")),
    "vit": Recipe(partial(export.from_transformers, "google/vit-base-patch16-224")),
    "minilm": Recipe(
        partial(export.from_hub, MINILM, "onnx/model.onnx"),
        dims={"sequence_length": 128},
        other_dims=tuple({"sequence_length": length} for length in (7, 77, 384)),
        raced_dims=tuple({"sequence_length": length} for length in (16, 128, 384)),
        ranges={"input_ids": range(30522), "token_type_ids": range(2)},
    ),
    "mlp": Recipe(partial(export.from_widths, (64, 128, 128, 8))),
    "lstm": Recipe(partial(export.from_recurrent, "LSTM", 128, 2, 49)),
}
# Other architectures, which show whether the main ones' results carry over.
OTHERS = {
    "densenet121": Recipe(partial(export.from_torchvision, "densenet121")),
    "googlenet": Recipe(partial(export.from_torchvision, "googlenet")),
    "squeezenet": Recipe(partial(export.from_torchvision, "squeezenet1_1")),
    "shufflenetv2": Recipe(partial(export.from_torchvision, "shufflenet_v2_x1_0")),
    "regnet-y": Recipe(partial(export.from_torchvision, "regnet_y_400mf")),
    "resnext50": Recipe(partial(export.from_torchvision, "resnext50_32x4d")),
    "convnext": Recipe(partial(export.from_torchvision, "convnext_tiny")),
    "swin": Recipe(partial(export.from_torchvision, "swin_t")),
    "unet": Recipe(partial(export.from_unet, (16, 32, 64, 128), 128)),
    "distilbert": _from_encoder("distilbert/distilbert-base-uncased", "input_ids", (64,), "int64"),
    "whisper": _from_encoder("openai/whisper-tiny", "features", (80, 3000), "float32"),
    "wav2vec2": _from_encoder("facebook/wav2vec2-base-960h", "audio", (16000,), "float32"),
    "gru": Recipe(partial(export.from_recurrent, "GRU", 256, 2, 100)),
    "lraspp": Recipe(partial(export.from_segmenter, "lraspp_mobilenet_v3_large", (3, 520, 520))),
    "r2plus1d": Recipe(partial(export.from_video_classifier, "r2plus1d_18", (3, 8, 112, 112))),
    "mobilevit": Recipe(partial(export.from_timm_architecture, "mobilevit_s", (3, 256, 256))),
}
RECIPES = MAIN | OTHERS
# Recipes that can be had in int8 as NAME-int8, and whether activations are quantised at each run.
QUANTIZED = {"resnet50-int8": False, "mobilenetv2-int8": False, "minilm-int8": True}
OTHER_QUANTIZED = {"resnet18-int8": False}
GROUPS = {
    "main": list(MAIN),
    "deployed": list(deployed.MODELS),
    "quantized": list(QUANTIZED),
    "others": [*OTHERS, *OTHER_QUANTIZED],
}


def make_case(name: str, path: Path, dims: Dims, ranges: Mapping[str, range]) -> Case:
    graph = onnx.load(path, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    random = np.random.default_rng(0)
    sizes: dict[str, int] = {}
    feeds: dict[str, Array] = {}
    for value in graph.input:
        if value.name in constants:
            continue
        shape = []
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                shape.append(dim.dim_value)
            else:
                free = dim.dim_param or f"{value.name}:{axis}"
                shape.append(sizes.setdefault(free, dims.get(free, 1)))
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        if dtype.kind == "f":
            feeds[value.name] = random.standard_normal(shape).astype(dtype)
        else:
            feeds[value.name] = random.choice(ranges.get(value.name, [1]), shape).astype(dtype)
    return Case(name, path, sizes, feeds)


def get_samples(case: Case, held_out: bool) -> list[Feeds]:
    """Real inputs, for an image model or for MiniLM."""
    if "image" in case.feeds:
        return samples.get_images(held_out)
    return samples.get_passages(MINILM, case.dims["sequence_length"], held_out)


def quantize_statically(original: Case, folder: Path) -> Path:
    def write(path: Path) -> None:
        quantize.quantize_statically(original.path, get_samples(original, held_out=False), path)

    return export.keep(folder / f"{original.name}-static.onnx", write)


def quantize_weights(original: Case, bits: int) -> Case:
    path = original.path.with_stem(f"{original.path.stem}-int{bits}")
    export.keep(path, partial(quantize.quantize_weights, original.path, bits))
    options = {"weights": f"int{bits}"}
    return Case(
        f"int{bits}", path, original.dims, original.feeds, original=original, options=options
    )


def _prepare_quantized(model: str, folder: Path, dims: Dims) -> Case:
    original = prepare(model.removesuffix("-int8"), folder, dims)
    tests = get_samples(original, held_out=True)[: original.dims[export.BATCH]]
    feeds = {name: np.concatenate([test[name] for test in tests]) for name in original.feeds}
    if (QUANTIZED | OTHER_QUANTIZED)[model]:
        write = partial(quantize.quantize_dynamically, original.path)
        path = export.keep(folder / f"{original.name}-dynamic.onnx", write)
    else:
        path = quantize_statically(original, folder)
    original = Case(original.name, original.path, original.dims, feeds)
    return Case(model, path, original.dims, feeds, original=original)


def prepare(model: str, folder: Path, dims: Dims) -> Case:
    """Finds an ONNX file, or exports a named model into `folder` if it is not there yet."""
    if model in deployed.MODELS:
        return deployed.prepare(model, folder)
    if model in QUANTIZED | OTHER_QUANTIZED:
        return _prepare_quantized(model, folder, dims)
    if model not in RECIPES:
        return make_case(Path(model).stem, Path(model), dims, {})
    recipe = RECIPES[model]
    path = export.keep(folder / f"{model}.onnx", recipe.write)
    case = make_case(model, path, {**recipe.dims, **dims}, recipe.ranges)
    others = tuple(make_case(model, path, other, recipe.ranges) for other in recipe.other_dims)
    raced = tuple(make_case(model, path, other, recipe.ranges) for other in recipe.raced_dims)
    return dataclasses.replace(case, other_sizes=others, raced_sizes=raced)
