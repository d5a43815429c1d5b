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


class RuntimeException(Error):
    """What earlier releases of ONNX Runtime raised for many a `Fail`."""


class Fail(RuntimeException):
    """A failure of none of the other kinds, such as sizes that an operator cannot take."""


class InvalidArgument(Error):
    """A name, a type, a shape or an index that the model does not take."""


class MissingInput(InvalidArgument, ValueError):
    """An input that was not fed. ONNX Runtime raises a `ValueError` for it."""


class NoSuchFile(Error):
    """There is nothing at the model's path."""


class InvalidProtobuf(Error):
    """The bytes are not a model."""


class NotImplemented(Error):
    """Something that Tencast lacks."""


class InvalidGraph(Fail, NotImplemented):
    """The model breaks its format's rules, or has an operator that Tencast lacks.

    ONNX Runtime raises any of the three, depending on which of its checks notices.
    """


class ModelLoadCanceled(Error):
    """The cancellation flag of the session's options is set."""


# Tencast raises none of the rest. Programs name them in `except` clauses.


class DeviceReset(Error): ...


class EngineError(Error): ...


class EPFail(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...
