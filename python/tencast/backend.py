"""Tencast as a standard `onnx.backend`. Unlike the rest of the package, this needs `onnx`."""

import copy
import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from tencast._native import Error, find_device_fault
from tencast._options import RunOptions, SessionOptions
from tencast._session import InferenceSession, Model

__all__ = [
    "TencastBackend",
    "TencastRep",
    "is_compatible",
    "prepare",
    "run",
    "run_model",
    "run_node",
    "supports_device",
]

_SESSION_KEYWORDS = list(inspect.signature(InferenceSession).parameters)[1:]
_SESSION_ATTRIBUTES = list(inspect.signature(SessionOptions).parameters)
_RUN_ATTRIBUTES = list(inspect.signature(RunOptions).parameters)
# ONNX's test runner passes its tolerances to `prepare`, and applies them itself.
_TOLERANCES = ("rtol", "atol")
_OTHER_SEQUENCE_OPERATORS = (
    "Identity",
    "Loop",
    "Optional",
    "OptionalGetElement",
    "OptionalHasElement",
)


def _take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _refuse_rest(options: Mapping[str, Any]) -> None:
    """It is no `tencast.Error`, which `is_compatible` would take for a fault of the model."""
    if options:
        raise TypeError(f"there is no option {', '.join(map(repr, options))}")


def _to_session_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """As in ONNX Runtime's backend, an attribute of `SessionOptions` may be given by its name."""
    keywords, attributes = _take(options, _SESSION_KEYWORDS), _take(options, _SESSION_ATTRIBUTES)
    _take(options, _TOLERANCES)
    _refuse_rest(options)
    if attributes:
        merged = keywords["sess_options"] = copy.copy(
            keywords.get("sess_options") or SessionOptions()
        )
        for name, value in attributes.items():
            setattr(merged, name, value)
    return keywords


def _to_device(device: str) -> str | None:
    """Tencast's name for one of ONNX's, or None if there is none."""
    name = str(device).lower()
    if name in ("cpu", "cpu:0"):
        return "cpu"
    return name if name.partition(":")[0] == "cuda" else None


def _name_inputs(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise Error(f"{len(values)} inputs were given, but {list(names)} are expected")
    return dict(zip(names, values, strict=True))


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list) and {type(element) for element in value} == {np.ndarray}


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    if _is_sequence(value):
        element = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return onnx.helper.make_tensor_sequence_value_info(name, element, None)
    element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, element, value.shape)


class TencastRep(BackendRep):
    """A model that is ready to run. `session` is its `InferenceSession`."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._names = [port.name for port in session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [port.name for port in session.get_outputs()])

    def run(
        self, inputs: Any, run_options: RunOptions | None = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Takes a list in the model's order, a dictionary, or the only input.

        The result is indexed by position or by name. In place of `run_options`, its attributes may
        be given by their names.
        """
        if run_options is None and (attributes := _take(kwargs, _RUN_ATTRIBUTES)):
            run_options = RunOptions(**attributes)
        _refuse_rest(kwargs)
        feeds = _name_inputs(self._names, inputs)
        return self._outputs(*self.session.run(None, feeds, run_options))


class TencastBackend(Backend):
    """The module offers these methods as functions too. A model may also be a path or bytes."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = _to_device(device)
        return name is not None and not find_device_fault(name)

    @classmethod
    def is_compatible(cls, model: Model, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` succeeds."""
        try:
            cls.prepare(model, device, **kwargs)
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: Model, device: str = "CPU", **kwargs: Any) -> TencastRep:
        """Compiles. The options are those of `InferenceSession`."""
        options = _to_session_keywords(kwargs)
        if (name := _to_device(device)) is None:
            raise Error(f"the device {device!r} is not supported; use 'CPU' or 'CUDA'")
        if name != "cpu":
            options["device"] = name
        return TencastRep(InferenceSession(model, **options))

    @classmethod
    def run_model(
        cls, model: Model, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Takes the options of `prepare`, and those of a run."""
        for_run = _take(kwargs, {"run_options", *_RUN_ATTRIBUTES}.difference(_SESSION_ATTRIBUTES))
        return cls.prepare(model, device, **kwargs).run(inputs, **for_run)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, with the meaning that it has in `opset_version` or else in the newest.

        Inputs that the node leaves out take no value. `outputs_info` is not needed.
        """
        named = _name_inputs([name for name in node.input if name], inputs)
        # A list of arrays is a sequence only for an operator that can take one.
        takes_lists = "Sequence" in node.op_type or node.op_type in _OTHER_SEQUENCE_OPERATORS
        feeds = {
            name: value if takes_lists and _is_sequence(value) else np.asarray(value)
            for name, value in named.items()
        }
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_declare(name, value) for name, value in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        # The operator's last change, since the newest opset itself may be past Tencast's.
        known = onnx.defs.has(node.op_type, node.domain)
        newest = onnx.defs.get_schema(node.op_type, node.domain).since_version if known else 1
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", max(newest, 7)))
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        # A session must know its outputs' types before an input's value can decide their shapes.
        return cls.run_model(onnx.shape_inference.infer_shapes(model), feeds, device, **kwargs)


is_compatible = TencastBackend.is_compatible
prepare = TencastBackend.prepare
run = run_model = TencastBackend.run_model
run_node = TencastBackend.run_node
supports_device = TencastBackend.supports_device
