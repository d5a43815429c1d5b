"""Puts Tencast in ONNX Runtime's place in a child process, if that child's Python has Tencast.

`replace_onnxruntime` puts this folder on PYTHONPATH, so every Python of any version and any
environment runs this file as it starts. The folder must therefore hold nothing else, and this
file's syntax must be the oldest.
"""

import os
import sys

_own = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _own]

if sys.version_info >= (3, 10):  # noqa: UP036
    from importlib.util import find_spec

    # PYTHONPATH may show Tencast to an environment that lacks what it needs.
    _tencast = find_spec("tencast")
    if _tencast and _tencast.origin and find_spec("numpy") and find_spec("nanobind_backend"):
        _stand_in = os.path.join(os.path.dirname(_tencast.origin), "_stand_in")
        if os.path.isdir(_stand_in):
            sys.path.insert(0, _stand_in)

# The one that this file hides. If there is none, Python ignores the error.
_this = sys.modules.pop(__name__)  # Python 2 would clear these globals with the last reference.
__import__(__name__)
