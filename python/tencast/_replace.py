"""Makes `import onnxruntime` give Tencast.

The folder `_stand_in` holds a package of that name, and its metadata. Putting it on the search path
is all that it takes. The metadata is an `.egg-info`, since scikit-build-core leaves every
`.dist-info` out of a wheel. Child processes inherit the folder `_startup` instead, since a Python
that lacks Tencast must see neither.
"""

import importlib
import os
import sys
from importlib.machinery import PathFinder

from tencast._native import Error

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_STAND_IN = os.path.join(_PACKAGE, "_stand_in")
_STARTUP = os.path.join(_PACKAGE, "_startup")


def replace_onnxruntime() -> None:
    """From now on, `import onnxruntime` gives Tencast, here and in child processes.

    Call it before you import the libraries that use ONNX Runtime, which need not be installed.
    """
    imported = sys.modules.get("onnxruntime")
    if imported is None:
        sys.modules.pop("onnxruntime", None)
    elif not is_stand_in(imported):
        raise Error(
            "onnxruntime has already been imported, and whatever imported it would keep running "
            "on it; call tencast.replace_onnxruntime() before importing other libraries, or start "
            "the program with `python -m tencast`"
        )
    if _STAND_IN not in sys.path[:2]:
        # Programs take the first entry for their own folder.
        is_beside_script = PathFinder.find_spec("onnxruntime", sys.path[:1]) is not None
        sys.path.insert(0 if is_beside_script else 1, _STAND_IN)
    inherited = os.environ.get("PYTHONPATH")
    if not inherited or inherited.split(os.pathsep)[0] != _STARTUP:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, inherited]))
    # Once it is imported, no later change to the path can bring the real one back.
    importlib.import_module("onnxruntime")


def is_stand_in(module: object) -> bool:
    session = getattr(module, "InferenceSession", None)
    return getattr(session, "__module__", "").startswith("tencast")
