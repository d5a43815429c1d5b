"""Makes each application's folder of models from the hub's files, as its library's docs say to."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import REPOSITORY, export

FOLDER = Path(os.environ.get("TENCAST_MODEL_DIR", REPOSITORY / "bench/exported")) / "applications"
MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def _download(repository: str, files: list[str], folder: Path) -> None:
    folder.mkdir()
    for file in files:
        export.from_hub(repository, file, folder / Path(file).name)


def _download_minilm(model: str, folder: Path) -> None:
    files = ["config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]
    _download(MINILM, files, folder)
    export.from_hub(MINILM, model, folder / "model.onnx")


def _export(repository: str, task: str, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(repository, folder, task=task, do_validation=False)


def _export_sentence_transformer(kind: str, repository: str, folder: Path) -> None:
    import sentence_transformers

    getattr(sentence_transformers, kind)(repository, backend="onnx").save_pretrained(str(folder))


def _copy_but_models(name: str, folder: Path) -> Path:
    source = get_folder(name)
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.onnx"))
    return source


def _fuse(name: str, halves: bool, folder: Path) -> None:
    """With ONNX Runtime's fused operators, and perhaps in float16, as fastembed's own files are."""
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(_copy_but_models(name, folder) / "model.onnx"), opt_level=1)
    if halves:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(folder / "model.onnx"))


RECIPES: dict[str, Callable[[Path], None]] = {
    "minilm": partial(_download_minilm, "onnx/model.onnx"),
    "minilm-int8": partial(_download_minilm, "onnx/model_quantized.onnx"),
    "minilm-fused": partial(_fuse, "minilm", False),
    "minilm-f16": partial(_fuse, "minilm", True),
    "sentence-encoder": partial(
        _export_sentence_transformer,
        "SentenceTransformer",
        "sentence-transformers/all-MiniLM-L6-v2",
    ),
    "cross-encoder": partial(
        _export_sentence_transformer, "CrossEncoder", "cross-encoder/ms-marco-MiniLM-L6-v2"
    ),
    "distilbert": partial(
        _export, "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification"
    ),
    "t5": partial(_export, "google-t5/t5-small", "text2text-generation-with-past"),
    "gpt2": partial(_export, "distilbert/distilgpt2", "text-generation-with-past"),
    "smollm2": partial(_export, "HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "whisper": partial(_export, "openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "voice": partial(_download, "rhasspy/piper-voices", [VOICE, f"{VOICE}.json"]),
}


def get_folder(name: str) -> Path:
    """Makes it the first time, in another process, since exporting takes gigabytes."""
    if not (FOLDER / name).exists():
        subprocess.run([sys.executable, "-m", __name__, name], check=True, cwd=REPOSITORY)
    return FOLDER / name


if __name__ == "__main__":
    for name in sys.argv[1:]:
        export.keep(FOLDER / name, RECIPES[name])
