"""Continues a text with a language model's likeliest tokens."""

import argparse
from collections.abc import Iterator

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tencast

# A long prompt goes in pieces, since the model gives logits for each of its tokens.
PIECE = 64


def generate(session: tencast.InferenceSession, prompt: list[int]) -> Iterator[int]:
    """Yields tokens for as long as it is asked."""
    inputs = {port.name: port for port in session.get_inputs()}
    # At first the cache has the shape [1, heads, 0, size of a head].
    cache = {
        name: np.zeros((1, int(port.shape[1] or 0), 0, int(port.shape[3] or 0)), np.float32)
        for name, port in inputs.items()
        if name.startswith("past")
    }
    outputs = ["logits", *("present." + name.split(".", 1)[1] for name in cache)]
    waiting, past = prompt, 0
    while True:
        tokens, waiting = waiting[:PIECE], waiting[PIECE:]
        total = past + len(tokens)
        feeds = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(past, total)[None],
        }
        logits, *present = session.run(
            outputs, cache | {k: feeds[k] for k in inputs.keys() & feeds}
        )
        cache = dict(zip(cache, present, strict=True))
        past = total
        if not waiting:
            waiting = [int(logits[0, -1].argmax())]
            yield waiting[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an ONNX file, or a bundle's folder")
    parser.add_argument("tokenizer", help="the model's tokenizer.json")
    parser.add_argument("prompt")
    parser.add_argument("--count", type=int, default=64, help="of new tokens (default: 64)")
    parser.add_argument("--weights", choices=["int8", "int4"])
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(arguments.tokenizer)
    prompt = tokenizer.encode(arguments.prompt).ids
    if not prompt:
        parser.error("the prompt is empty")
    session = tencast.InferenceSession(arguments.model, weights=arguments.weights)
    stream = DecodeStream(prompt)
    for _, token in zip(range(arguments.count), generate(session, prompt), strict=False):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
