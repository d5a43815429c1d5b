"""The applications: a script, its models and its arguments."""

import dataclasses
from typing import Any

from bench.case import MAX_ERROR


@dataclasses.dataclass(frozen=True)
class Application:
    script: str
    model: str | None = None  # a name in `models.RECIPES`, or none if the library brings its own
    arguments: str = ""
    sessions: int = 1  # how many models it opens
    # For rounded weights: the application with the float ones, to which both engines are held.
    original: str | None = None
    max_error: float = MAX_ERROR


MAIN = {
    "fastembed": Application("with_fastembed", "minilm"),
    "optimum-encoder": Application("with_optimum", "minilm", "--task encode"),
    "optimum-t5": Application("with_optimum", "t5", "--task translate", sessions=2),
    "optimum-gpt2": Application("with_optimum", "gpt2", "--task complete"),
    "sentence-transformers": Application("with_sentence_transformers", "sentence-encoder"),
    "rapidocr": Application("with_rapidocr", sessions=3),
    # Its variances cancel. ONNX Runtime's scores are up to 5e-3 from the interpreter's.
    "magika": Application("with_magika", max_error=1e-3),
    # Its network amplifies rounding 100 times: the error is 1.3e-4, and 2e-5 without Winograd.
    "piper": Application("with_piper", "voice", max_error=5e-4),
}


def _vary(name: str, more_arguments: str = "", **changes: Any) -> Application:
    arguments = f"{MAIN[name].arguments} {more_arguments}"
    return dataclasses.replace(MAIN[name], arguments=arguments, **changes)


OTHERS = {
    "fastembed-fused": _vary("fastembed", model="minilm-fused"),
    "fastembed-f16": _vary("fastembed", model="minilm-f16", original="fastembed"),
    "fastembed-int8": _vary("fastembed", model="minilm-int8", original="fastembed"),
    "fastembed-parallel": _vary("fastembed", "--parallel 2"),
    "fastembed-reranker": _vary("fastembed", "--rank", model="cross-encoder"),
    "cross-encoder": _vary("sentence-transformers", "--rank", model="cross-encoder"),
    "optimum-pipeline": Application("with_optimum", "distilbert", "--task classify --io-binding"),
    "optimum-t5-beams": _vary("optimum-t5", "--beams 4"),
    "optimum-t5-binding": _vary("optimum-t5", "--io-binding"),
    "optimum-t5-unmerged": _vary("optimum-t5", "--unmerged", sessions=3),
    "optimum-gpt2-beams": _vary("optimum-gpt2", "--beams 3 --io-binding"),
    "optimum-smollm2": _vary("optimum-gpt2", model="smollm2"),
    "optimum-whisper": Application("with_optimum", "whisper", "--task transcribe", sessions=2),
}

APPLICATIONS = MAIN | OTHERS
