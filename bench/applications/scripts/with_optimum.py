"""Encodes, classifies, translates, continues or transcribes with one of Optimum's models."""

import wave
from pathlib import Path
from typing import Any

import numpy as np
import optimum.onnxruntime as models
import torch
from harness import make_parser, serve
from texts import SENTENCES, get_batches, get_passages
from transformers import AutoProcessor, AutoTokenizer

# Debian's pocketsphinx-testdata.
RECORDINGS = Path("/usr/share/pocketsphinx/test/data/librivox")


def encode(model: Any) -> None:
    tokenizer = AutoTokenizer.from_pretrained(options.model)

    def handle(texts: list[str]) -> list[Any]:
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        return [model(**inputs).last_hidden_state.numpy()]

    serve(handle, get_batches())


def classify(model: Any) -> None:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    classifier = models.pipeline("text-classification", model=model, tokenizer=tokenizer)

    def handle(texts: list[str]) -> list[Any]:
        verdicts = classifier(texts, batch_size=4)
        return [np.array([verdict[key] for verdict in verdicts]) for key in ("label", "score")]

    serve(handle, [SENTENCES[:1], SENTENCES[1:10], get_passages(3, 2, 100)])


def generate(model: Any, inputs: Any, length: int) -> list[Any]:
    """The tokens, and a sample of each step's logits."""
    result = model.generate(
        **inputs,
        max_new_tokens=length,
        num_beams=options.beams,
        do_sample=False,
        return_dict_in_generate=True,
        output_logits=True,
    )
    logits = torch.stack([step[:, ::64] for step in result.logits])
    return [result.sequences.numpy(), logits.numpy()]


def translate(model: Any) -> None:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    german = [f"translate English to German: {sentence}" for sentence in SENTENCES]
    summary = "summarize: " + " ".join(SENTENCES[10:22])
    serve(
        lambda texts: generate(model, tokenizer(texts, padding=True, return_tensors="pt"), 32),
        [german[:1], german[1:2], german[2:6], [summary]],
    )


def complete(model: Any) -> None:
    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model.generation_config.pad_token_id = tokenizer.eos_token_id
    prompts = [["The capital of France is"], ["Once"], get_passages(3, 4, 30)]
    serve(
        lambda texts: generate(model, tokenizer(texts, padding=True, return_tensors="pt"), 24),
        [*prompts, get_passages(1, 150, 150)],
    )


def read_recording(path: Path) -> Any:
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15


def transcribe(model: Any) -> None:
    processor = AutoProcessor.from_pretrained(options.model)
    model.generation_config.language = "en"
    sounds = [read_recording(path) for path in sorted(RECORDINGS.glob("*.wav"))]
    serve(
        lambda batch: generate(
            model, processor(batch, sampling_rate=16000, return_tensors="pt"), 32
        ),
        [sounds[:1], sounds[1:3]],
    )


TASKS = {
    "encode": (encode, "ORTModelForFeatureExtraction"),
    "classify": (classify, "ORTModelForSequenceClassification"),
    "translate": (translate, "ORTModelForSeq2SeqLM"),
    "complete": (complete, "ORTModelForCausalLM"),
    "transcribe": (transcribe, "ORTModelForSpeechSeq2Seq"),
}

if __name__ == "__main__":
    parser = make_parser()
    parser.add_argument("--task", choices=TASKS, required=True)
    parser.add_argument("--beams", type=int, default=1)
    parser.add_argument("--io-binding", action="store_true")
    parser.add_argument("--unmerged", action="store_true", help="use a file for each branch")
    options = parser.parse_args()
    run, kind = TASKS[options.task]
    run(
        getattr(models, kind).from_pretrained(
            options.model,
            use_io_binding=options.io_binding,
            **({"use_merged": False} if options.unmerged else {}),
        )
    )
