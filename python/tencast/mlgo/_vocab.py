"""`vocab`: the quantiles of each feature, by which a policy normalises it."""

import json

import numpy as np

from tencast.mlgo._common import write_atomically
from tencast.mlgo._compiler import Floats
from tencast.mlgo._corpus import read_json
from tencast.mlgo._run import Run
from tencast.mlgo._trace import Traces, read_decisions

# The policy interpolates between them, so a few do the work of a thousand steps.
_QUANTILES = 17
_SAMPLE = 30_000


def get_quantiles(run: Run, traces: Traces) -> Floats:
    """A row for each feature."""
    path = run.folder / "vocab.json"
    features = traces.compiler["features"]
    if not path.exists():
        observations, _ = read_decisions(traces.training, _SAMPLE)
        legal = observations[observations[..., features.index("mask")] != 0]
        rows = np.quantile(legal, np.linspace(0, 1, _QUANTILES), axis=0).T.tolist()
        write_atomically(path, json.dumps(dict(zip(features, rows, strict=True))).encode())
    quantiles = read_json(path)
    return np.array([quantiles[name] for name in features], np.float32)
