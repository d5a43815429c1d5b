"""The modules of `tencast.capi`, and no others."""

import sys

import tencast.capi

for _name in tencast.capi.__all__:
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = getattr(tencast.capi, _name)
