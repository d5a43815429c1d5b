"""The kinds of `tencast.Error`, which have the names of ONNX Runtime's exceptions."""

from tencast._native import Error

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(Error):
    """A failure of none of the other kinds."""


class InvalidArgument(Error):
    """A name, a type, a shape or an index that the model does not take."""


class MissingInput(InvalidArgument, ValueError):
    """An input that was not fed. ONNX Runtime raises a `ValueError` for it."""


class NoSuchFile(Error):
    """There is nothing at the model's path."""


class InvalidProtobuf(Error):
    """The bytes are not a model."""


class InvalidGraph(Error):
    """The model breaks the rules of its format."""


class NotImplemented(Error):
    """The model needs something that Tencast lacks."""


class ModelLoadCanceled(Error):
    """The cancellation flag of the session's options is set."""


# Tencast raises none of the rest. Programs name them in `except` clauses.


class RuntimeException(Error): ...


class DeviceReset(Error): ...


class EngineError(Error): ...


class EPFail(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...
