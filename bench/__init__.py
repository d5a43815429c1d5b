"""Checks and times Tencast on real models: `make bench`, or `python -m bench --help`."""

import os
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TENCAST_BUILD_DIR", REPOSITORY / "build")).resolve()
TENCAST = BUILD / "bin" / "tencast"

# Each is read when its library is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# OpenVINO's converter reports its use as soon as it is imported, unless it cannot import this.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
