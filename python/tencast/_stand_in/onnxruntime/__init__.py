"""Tencast under ONNX Runtime's name. `tencast.replace_onnxruntime` puts it on the search path."""

import os
import sys
from importlib.machinery import PathFinder

from tencast import *  # noqa: F403
from tencast._environment import ONNXRUNTIME_VERSION

from . import capi  # noqa: F401

__version__ = version = ONNXRUNTIME_VERSION
package_name = "onnxruntime"
cuda_version = ""

# An installed ONNX Runtime lends its tools, which are plain Python, and then run on Tencast. Its
# native code is in `capi`, which the package here hides.
_others = [folder for folder in sys.path if os.path.basename(folder) != "_stand_in"]
if _real := PathFinder.find_spec(__name__, _others):
    __path__.extend(_real.submodule_search_locations or ())  # noqa: F405
