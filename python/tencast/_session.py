"""`InferenceSession`, as ONNX Runtime has it."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from tencast import _background, _native
from tencast._arrays import to_arrays, to_dict
from tencast._binding import IOBinding, unwrap_values
from tencast._forms import describe_inputs, describe_outputs, read_forms
from tencast._keywords import check_keywords, encode_path, takes_options, to_native, to_range
from tencast._model_proto import ModelProto, is_model_proto, serialize_model
from tencast._native import DeviceArray, Error
from tencast._options import RunOptions, SessionOptions
from tencast._ports import ModelMetadata, NodeArg, to_node_args
from tencast._profiling import Profile
from tencast._providers import (
    CPU_PROVIDER,
    CUDA_PROVIDER,
    ProviderOptions,
    Providers,
    choose_device,
    is_served,
    read_requests,
    warn_of_requests,
)
from tencast._unheeded import warn, warn_ignored
from tencast._values import OrtValue
from tencast.errors import InvalidArgument, MissingInput, ModelLoadCanceled

Model: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto


def locate(model: Model) -> tuple[bytes, bool]:
    """A path or a model's content, and whether it is a path."""
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model), False
    if is_model_proto(model):
        return serialize_model(model), False
    if not isinstance(model, str | os.PathLike):
        raise Error(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    return encode_path(model), True


def _open(*arguments: Any, **options: Any) -> _native.Session:
    try:
        return _native.Session(*arguments, **options)
    except Error as error:
        if options["cancel"].is_set:
            raise ModelLoadCanceled(*error.args) from None
        raise


def _get_terminate_flag(run_options: object) -> _native.Flag | None:
    if not isinstance(run_options, RunOptions | None):
        raise Error(f"run_options must be a tencast.RunOptions, not {run_options!r}")
    return run_options._terminate if run_options else None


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
            path_or_bytes: an ONNX, TFLite or StableHLO file or its content, an `onnx.ModelProto`,
                a `.pt2` file, or a bundle's folder or `.json` file.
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
            if isinstance(threads, int) and threads < 0:  # ONNX Runtime takes it for 0.
                threads = 0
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
        is_profiled = bool(self._options.enable_profiling)
        profile = Profile(self._options.profile_file_prefix) if is_profiled else None
        self._native = _open(
            model,
            is_path,
            {**native, "cache": cache, "device": device or "cpu"},
            dims_if_present={
                name: to_range(name, value)[0] for name, value in self._options._dims.items()
            },
            cancel=self._options._cancel,
            warnings=unheeded,
            records_trace=is_profiled,
        )
        self._profile = profile
        if profile:
            profile.attach(self._native)
        # Bytes and constants are not kept: they may be large, private, or changed by then.
        is_movable = is_path and options.get("device") is None and not options.get("constants")
        self._reopening = (
            (os.path.abspath(os.fsdecode(model)), {"threads": threads, "cache": cache, **options})
            if is_movable and not _native.bundle_device(model)
            else None
        )
        warn_of_requests(requests, self._native.gpu(), reason)
        for message in unheeded:
            warn(message)
        self._input_types = {name: dtype for name, dtype, *_ in self._native.inputs()}
        self._edge = self._native.edge()
        self._input_forms, self._output_forms = read_forms(self._edge)
        names = [form.name for form in self._output_forms]
        names = names or [name for name, *_ in self._native.outputs()]
        self._output_indices = {name: index for index, name in enumerate(names)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Returns new arrays for the named outputs, or for all if none is named.

        They are NumPy's, unless an array on the GPU is fed: then each is a `DeviceArray`.
        A key-value cache that is fed back grows in place, and is then not C-contiguous.
        """
        flag = None if run_options is None else _get_terminate_flag(run_options)
        strings = None
        if self._edge is not None and self._input_forms:
            given = to_dict(input_feed)
            if OrtValue in map(type, given.values()):
                given = unwrap_values(given, keeps_tensors=True)
            input_feed, strings = self._edge.lower(given)
        outputs = self._native.run(input_feed, flag)
        if outputs is None:
            outputs = self._run_converted(input_feed, flag)
        if not output_names:
            return outputs if self._edge is None else self._edge.lift(outputs, None, strings)
        if isinstance(output_names, str):
            raise self._refuse_output(output_names)
        try:
            if self._edge is None:
                return [outputs[self._output_indices[name]] for name in output_names]
            chosen = [self._output_indices[name] for name in output_names]
        except KeyError as error:
            raise self._refuse_output(error) from None
        return self._edge.lift(outputs, chosen, strings)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread runs, and calls `callback(results, user_data, error)`.

        `error` is a message, which is empty unless the call failed. The arrays that are fed must
        not change until then.
        """
        if not callable(callback):
            raise InvalidArgument(f"callback must be a function, not {callback!r}")
        if not isinstance(input_feed, Mapping):
            raise InvalidArgument("the inputs must be a dictionary from names to arrays")
        _get_terminate_flag(run_options)
        if missing := [name for name in self._required_inputs if name not in input_feed]:
            raise MissingInput(f"input {missing[0]!r} is missing")
        names = output_names if isinstance(output_names, str | None) else list(output_names)
        feeds = dict(input_feed)

        def call() -> None:
            try:
                results, message = self.run(names, feeds, run_options), ""
            except Exception as error:
                results, message = [], str(error) or type(error).__name__
            callback(results, user_data, message)

        _background.submit(call)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Reads the bound inputs and writes the bound outputs, where they lie."""
        if not isinstance(iobinding, IOBinding) or iobinding._session is not self:
            raise ValueError("the binding must come from this session's io_binding()")
        iobinding._run(run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`. The outputs are on the GPU if an input is."""
        indices = self._find_outputs(output_names or [])
        results = self._run_into(unwrap_values(input_dict_ort_values), {}, False, run_options)
        return [result for index in indices or range(len(results)) if (result := results[index])]

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """Any session can use the value."""
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def reset_variables(self) -> None:
        """Gives a TFLite model's variables their initial values. They otherwise last."""
        self._native.reset_variables()

    def share_variables(self, other: "InferenceSession") -> None:
        """Uses the variables of `other` from now on, as the signatures of one TFLite model do."""
        if not isinstance(other, InferenceSession):
            raise Error(f"other must be a tencast.InferenceSession, not {other!r}")
        self._native.share_variables(other._native)

    def get_inputs(self) -> list[NodeArg]:
        args = to_node_args(self._native.inputs(), self._native.inputs())
        return describe_inputs(args, self._input_forms)

    def get_outputs(self) -> list[NodeArg]:
        args = to_node_args(self._native.outputs(), self._native.inputs())
        return describe_outputs(args, self._output_forms)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Feeding one of these compiles the model again, once."""
        args = to_node_args(self._native.overridable(), self._native.inputs())
        return describe_inputs(args, self._input_forms)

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
        """A failed call never moves a session to another device."""

    def enable_fallback(self) -> None:
        """A failed call never moves a session to another device."""

    def end_profiling(self) -> str:
        """Writes the profile, and returns its path. That is empty if none is being recorded."""
        return self._profile.end() if self._profile else ""

    def get_profiling_start_time_ns(self) -> int:
        """What the profile's times count from, on the clock of `time.time_ns`."""
        return self._profile.start_time_ns if self._profile else 0

    def set_providers(
        self,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
    ) -> None:
        """Opens the model again if they choose another device. It warns if it cannot."""
        requests = read_requests(providers, provider_options)
        reason = "a session keeps the device it opened on, unless it has a path and no `device`"
        if self._reopening and not is_served(requests, self._native.gpu()):
            device, reason = choose_device(requests, None, str)
            if device or self._native.gpu() is not None:
                path, options = self._reopening
                InferenceSession.__init__(
                    self, path, self._options, providers, provider_options, **options
                )
                return
        warn_of_requests(requests, self._native.gpu(), reason)

    def get_session_options(self) -> SessionOptions:
        return self._options

    @functools.cached_property
    def _input_names(self) -> set[str]:
        return {port.name for port in self.get_inputs() + self.get_overridable_initializers()}

    @functools.cached_property
    def _required_inputs(self) -> list[str]:
        return [port.name for port in self.get_inputs() if not port.type.startswith("optional")]

    def _refuse_output(self, fault: str | KeyError) -> InvalidArgument:
        if isinstance(fault, str):
            return InvalidArgument(f"output_names must be a list, as in [{fault!r}]")
        known = ", ".join(map(repr, self._output_indices))
        return InvalidArgument(f"the model has no output {fault}; its outputs are {known}")

    def _find_outputs(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise self._refuse_output(names)
        try:
            return [self._output_indices[name] for name in names]
        except KeyError as error:
            raise self._refuse_output(error) from None

    def _to_arrays(self, feeds: object) -> dict[str, Any]:
        return to_arrays(feeds, self._input_types, keeps_on_gpu=self._native.gpu() is not None)

    def _run_converted(self, feeds: object, flag: _native.Flag | None) -> list[Any]:
        """For feeds that are not all arrays. With an `OrtValue`, outputs come to the host."""
        # As in ONNX Runtime, None is no feed, whatever its name.
        given = {name: value for name, value in to_dict(feeds).items() if value is not None}
        outputs = self._native.run(self._to_arrays(unwrap_values(given)), flag)
        assert outputs is not None
        if OrtValue not in map(type, given.values()):
            return outputs
        return [array.numpy() if type(array) is DeviceArray else array for array in outputs]

    def _run_dense(
        self,
        feeds: dict[str, Any],
        destinations: dict[str, Any],
        stays_on_gpu: bool = False,
        flag: _native.Flag | None = None,
    ) -> list[Any]:
        """Gives every native output, and none with gaps. See `runInto`."""
        outputs = self._native.run_into(feeds, destinations, stays_on_gpu, flag)
        if outputs is None:
            outputs = self._native.run_into(
                self._to_arrays(feeds), destinations, stays_on_gpu, flag
            )
        assert outputs is not None
        return outputs

    def _run_into(
        self,
        feeds: dict[str, Any],
        destinations: dict[str, Any],
        stays_on_gpu: bool,
        run_options: RunOptions | None,
    ) -> list[OrtValue | None]:
        """Gives every output, or None for one that is in its destination."""
        flag, strings = _get_terminate_flag(run_options), None
        if self._edge is not None:
            feeds, strings = self._edge.lower(feeds)
            others = {form.name for form in self._output_forms if not form.is_plain}
            destinations = {name: destinations[name] for name in destinations if name not in others}
        outputs = self._run_dense(feeds, destinations, stays_on_gpu, flag)
        if self._edge is None:
            return [None if output is None else OrtValue(output) for output in outputs]
        return [
            None if output is None and form.name in destinations else OrtValue(output)
            for form, output in zip(
                self._output_forms, self._edge.lift(outputs, None, strings), strict=True
            )
        ]
