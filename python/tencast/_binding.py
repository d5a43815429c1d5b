"""`IOBinding`, as ONNX Runtime has it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tencast._session import InferenceSession


class IOBinding:
    """The inputs and the outputs of a session's calls."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session


class OrtValue:
    """A tensor on a device."""
