"""`InferenceSession`, as ONNX Runtime has it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tencast import _native
from tencast._arrays import to_arrays
from tencast._keywords import check_keywords, encode_path, takes_options, to_native, to_range
from tencast._native import Error
from tencast._options import RunOptions, SessionOptions
from tencast._providers import (
    CPU_PROVIDER,
    CUDA_PROVIDER,
    ProviderOptions,
    Providers,
    choose_device,
    read_requests,
    warn_of_requests,
)
from tencast._types import format_tensor_type
from tencast._unheeded import warn, warn_ignored

Model: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Quantization:
    """An integer `q` stands for `scale * (q - zero_point)`.

    With an `axis`, both are lists with an element for each position along it.
    """

    scale: float | list[float]
    zero_point: int | list[int]
    axis: int | None = None


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An extent that is not fixed is a string, or None if it has no name."""

    name: str
    type: str
    shape: list[int | str | None]
    quantization: Quantization | None = None


def locate(model: Model) -> tuple[bytes, bool]:
    """A path or a model's content, and whether it is a path."""
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model), False
    if not isinstance(model, str | os.PathLike):
        raise Error(f"a model is a path or bytes, not {type(model).__name__}")
    return encode_path(model), True


class InferenceSession:
    """A compiled model. Several threads may call `run` at once."""

    @takes_options("InferenceSession")
    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        threads: int | None = None,
        cache: bool | None = None,
        enable_fallback: bool = True,
        disabled_optimizers: Iterable[str] | None = None,
        read_config_from_model: bool = False,
        **options: Any,
    ) -> None:
        """Compiles a model, or loads a bundle.

        Args:
            path_or_bytes: an ONNX, TFLite or StableHLO file, its content, or a bundle's folder or
                `.json`
                file.
            sess_options: gives the threads and the dimensions, unless `threads` and `dims` do.
            providers: the first of CUDA's and the CPU's chooses the device, unless `device` does.
                Any other gives a warning, as does CUDA's where there is no GPU.
            provider_options: hints, but for CUDA's `device_id`.
            threads: how many threads a call uses. 0 is every CPU that the process may use.
            cache: whether the code and the weights are kept on disk. By default they are only for
                a model given by its path, whose `constants` are all single numbers.
            enable_fallback, disabled_optimizers: ONNX Runtime's hints.
            read_config_from_model: gives a warning.
        """
        check_keywords("InferenceSession", InferenceSession.__init__, options)
        self._options = sess_options or SessionOptions()
        if not isinstance(self._options, SessionOptions):
            raise Error(f"sess_options must be a tencast.SessionOptions, not {sess_options!r}")
        requests = read_requests(providers or self._options._providers, provider_options)
        self._options._warn_of_ignored()
        if read_config_from_model:
            warn_ignored("read_config_from_model", "give the options as arguments")
        if threads is None:
            threads = self._options.intra_op_num_threads
        model, is_path = locate(path_or_bytes)
        self._model_path = os.fsdecode(model) if is_path else None  # optimum reads it.
        native = to_native({**options, "threads": threads})
        if cache is None:
            values = (options.get("constants") or {}).values()
            # A file in memory, behind /proc/self/fd, is how a decrypted model gets a path.
            is_stored = is_path and os.path.exists(os.path.realpath(model))
            cache = is_stored and all(type(value) in (bool, int, float) for value in values)
        elif not isinstance(cache, bool):
            raise Error(f"cache must be True, False or None, not {cache!r}")
        device, reason = choose_device(
            requests, native.get("device"), lambda: _native.bundle_device(model) if is_path else ""
        )
        if device == "cpu" and is_path and _native.bundle_device(model) not in ("", "cpu"):
            raise Error("a bundle's device was set when it was compiled, and this one's is a GPU")
        unheeded: list[str] = []
        self._native = _native.Session(
            model,
            is_path,
            {**native, "cache": cache, "device": device or "cpu"},
            dims_if_present={
                name: to_range(name, value)[0] for name, value in self._options._dims.items()
            },
            cancel=self._options._cancel,
            warnings=unheeded,
        )
        warn_of_requests(requests, self._native.gpu(), reason)
        for message in unheeded:
            warn(message)
        self._input_types = {name: dtype for name, dtype, *_ in self._native.inputs()}
        self._output_indices = {port[0]: i for i, port in enumerate(self._native.outputs())}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Returns new arrays for the named outputs, or for all if none is named.

        They are NumPy's, unless an input is on the GPU: then each is a `DeviceArray`.
        A key-value cache that is fed back grows in place, and is then not C-contiguous.
        """
        if run_options is None:
            outputs = self._native.run(input_feed, None)
        elif isinstance(run_options, RunOptions):
            outputs = self._native.run(input_feed, run_options._terminate)
        else:
            raise Error(f"run_options must be a tencast.RunOptions, not {run_options!r}")
        if outputs is None:
            arrays = to_arrays(
                input_feed, self._input_types, keeps_on_gpu=self._native.gpu() is not None
            )
            return self.run(output_names, arrays, run_options)
        if not output_names:
            return outputs
        if isinstance(output_names, str):
            raise Error(f"output_names must be a list, as in [{output_names!r}]")
        try:
            return [outputs[self._output_indices[name]] for name in output_names]
        except KeyError as error:
            known = ", ".join(map(repr, self._output_indices))
            raise Error(f"the model has no output {error}; its outputs are {known}") from None

    def reset_variables(self) -> None:
        """Gives a TFLite model's variables their initial values. They otherwise last."""
        self._native.reset_variables()

    def share_variables(self, other: "InferenceSession") -> None:
        """Uses the variables of `other` from now on, as the signatures of one TFLite model do."""
        if not isinstance(other, InferenceSession):
            raise Error(f"other must be a tencast.InferenceSession, not {other!r}")
        self._native.share_variables(other._native)

    def get_inputs(self) -> list[NodeArg]:
        return [self._to_node_arg(*port) for port in self._native.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [self._to_node_arg(*port) for port in self._native.outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Feeding one of these compiles the model again, once."""
        return [self._to_node_arg(*port) for port in self._native.overridable()]

    def get_modelmeta(self) -> ModelMetadata:
        """Every field is empty for a bundle."""
        texts, version, properties = self._native.metadata()
        producer, graph, domain, description, graph_description = texts
        return ModelMetadata(
            producer, graph, domain, description, graph_description, version, properties
        )

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER] if self._native.gpu() is None else [CUDA_PROVIDER, CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        own = {CUDA_PROVIDER: {"device_id": str(self._native.gpu())}}
        return {provider: own.get(provider, {}) for provider in self.get_providers()}

    def disable_fallback(self) -> None:
        """A session never changes its device."""

    def enable_fallback(self) -> None:
        """A session never changes its device."""

    def end_profiling(self) -> str:
        """The path of the profile, which is empty: `enable_profiling` is ignored."""
        return ""

    def set_providers(
        self,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
    ) -> None:
        """Warns of any that the session does not run on."""
        requests = read_requests(providers, provider_options)
        warn_of_requests(
            requests, self._native.gpu(), "a session keeps the device that it opened on"
        )

    def get_session_options(self) -> SessionOptions:
        return self._options

    def _to_node_arg(
        self,
        name: str,
        dtype: str,
        shape: list[int | str],
        quantized: tuple[list[float], list[int], int],
    ) -> NodeArg:
        scales, zero_points, axis = quantized
        quantization = Quantization(scales, zero_points, axis) if scales else None
        if len(scales) == 1:
            quantization = Quantization(scales[0], zero_points[0])
        # The compiler calls a dimension without a name TENSOR:AXIS.
        ports = [(name, dtype, shape, quantized), *self._native.inputs()]
        marks = [e for t, _, s, _ in ports for axis, e in enumerate(s) if e == f"{t}:{axis}"]
        return NodeArg(
            name,
            format_tensor_type(dtype),
            [None if isinstance(e, str) and any(str(m) in e for m in marks) else e for e in shape],
            quantization,
        )
