"""`IOBinding`: calls whose inputs and outputs lie in memory that the caller has chosen."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tencast._native import DeviceArray
from tencast._options import RunOptions
from tencast._values import OrtValue, find_gpu
from tencast.errors import InvalidArgument

if TYPE_CHECKING:
    from tencast._session import InferenceSession


class _Output(NamedTuple):
    gpu: int | None
    value: OrtValue | None = None
    # Otherwise the value is an earlier call's, and gives way to a result of another shape.
    is_given: bool = False


def _check_value(value: object) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise InvalidArgument(f"an OrtValue is expected, not {type(value).__name__}")
    return value


def _can_take(value: OrtValue | None, result: OrtValue) -> bool:
    if value is None or not value.is_tensor() or not result.is_tensor():
        return False
    old, new = value._content, result._content
    return bool(old.shape == new.shape and old.dtype == new.dtype)


def _copy_to_cpu(content: Any) -> Any:
    if isinstance(content, list):
        return [_copy_to_cpu(element) for element in content]
    if isinstance(content, DeviceArray):
        return content.numpy()
    return content if content is None else content.copy()


class IOBinding:
    """The inputs and the outputs of `run_with_iobinding`. One thread uses it at a time.

    A binding lasts until its name is bound again, and each call reads the memory anew. It keeps
    arrays and values alive, but the memory behind a `buffer_ptr` is the caller's to keep.
    """

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, _Output] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Takes whatever `run` takes."""
        if name not in self._session._input_names:
            known = ", ".join(repr(port.name) for port in self._session.get_inputs())
            raise InvalidArgument(f"the model has no input {name!r}; its inputs are {known}")
        self._inputs[name] = arr_on_cpu._content if isinstance(arr_on_cpu, OrtValue) else arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, _check_value(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The type is NumPy's, or a number of `onnx.TensorProto.DataType`."""
        gpu = find_gpu(device_type, device_id)
        self.bind_cpu_input(name, OrtValue._from_address(gpu, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """The value must have the very type and shape of the output."""
        _check_value(ortvalue)._get_tensor()
        if not ortvalue._is_writable:
            raise InvalidArgument(f"output {name!r} cannot be bound to read-only memory")
        self._outputs[name] = _Output(ortvalue._gpu, ortvalue, is_given=True)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, a call allocates the output. Later ones of its shape reuse that."""
        gpu = find_gpu(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = _Output(gpu)
        elif element_type is None or shape is None:
            raise ValueError("a buffer_ptr needs an element_type and a shape")
        else:
            value = OrtValue._from_address(gpu, element_type, shape, buffer_ptr)
            self._outputs[name] = _Output(gpu, value, is_given=True)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return [output.value or OrtValue(None) for output in self._outputs.values()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [_copy_to_cpu(value._content) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Never needed: a call waits for the GPU before it touches another library's memory."""

    def synchronize_outputs(self) -> None:
        """Never needed: a call returns when its outputs are ready."""

    def _run(self, run_options: RunOptions | None) -> None:
        session, outputs = self._session, self._outputs
        if not outputs:
            raise InvalidArgument("no output is bound; call bind_output for each that you want")
        indices = session._find_outputs(list(outputs))
        gpu = session._native.gpu()
        destinations = {}
        for _, name in sorted(zip(indices, outputs, strict=True)):
            value = outputs[name].value
            if value is None or not value.is_tensor():
                continue
            if value._content.flags.aligned if value._gpu is None else value._gpu == gpu:
                destinations[name] = value._content
        stays_on_gpu = gpu is not None and any(output.gpu == gpu for output in outputs.values())
        results = session._run_into(self._inputs, destinations, stays_on_gpu, run_options)

        # Nothing is copied unless everything fits, since a buffer may also be an input.
        pending = [(name, results[i]) for name, i in zip(outputs, indices, strict=True)]
        for name, result in pending:
            _, value, is_given = outputs[name]
            if result is not None and value and is_given and not _can_take(value, result):
                raise InvalidArgument(
                    f"output {name!r} is {result._describe()}, but it is bound to "
                    f"{value._describe()}; bind it with no buffer if its shape is not known"
                )
        for name, result in pending:
            place, value, _ = outputs[name]
            if result is None:
                continue
            if value and _can_take(value, result):
                value.update_inplace(result)
            else:
                outputs[name] = _Output(place, result._move(place))


def unwrap_values(feeds: Mapping[str, Any], keeps_tensors: bool = False) -> dict[str, Any]:
    return {
        name: value._content
        if isinstance(value, OrtValue) and not (keeps_tensors and value.is_tensor())
        else value
        for name, value in feeds.items()
    }
