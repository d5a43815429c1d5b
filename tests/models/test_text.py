"""An encoder and a decoder of text."""

from functools import partial

import numpy as np
import onnx
import pytest
from bench import export
from bench.models import RECIPES
from bench.text import REPOSITORY as SMOLLM
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from real_models import compile_once, decode, fetch
from transformers import AutoTokenizer

from helpers import text_example

GPT = "distilbert/distilgpt2"


def quantize_to_nf4(source, path):
    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    assert sum(node.op_type == "MatMulBnb4" for node in quantizer.model.nodes()) == 36
    onnx.save(quantizer.model.model, path)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_minilm(is_quantized):
    random = np.random.default_rng(0)
    path = fetch("minilm", RECIPES["minilm"].write)
    with compile_once(
        fetch("minilm-nf4", quantize_to_nf4, path) if is_quantized else path
    ) as model:
        for shape in [(1, 16), (1, 1), (3, 7), (2, 129), (1, 512)]:
            lengths = random.integers(1, shape[1] + 1, (shape[0], 1))
            feeds = {
                "input_ids": random.integers(0, 30522, shape),
                "attention_mask": (np.arange(shape[1]) < lengths).astype(np.int64),
                "token_type_ids": random.integers(0, 2, shape),
            }
            model(feeds)


def get_mask_and_positions(batch, past, length):
    return {
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
    }


def test_distilgpt2_with_its_cache():
    tokenizer = AutoTokenizer.from_pretrained(GPT)
    with compile_once(fetch("distilgpt2", export.from_language_model, GPT)) as model:

        def complete(*prompts):
            ids = tokenizer(list(prompts)).input_ids
            tokens = decode(model, ids, 6, partial(get_mask_and_positions, len(ids)))
            return tokenizer.batch_decode(tokens)

        # A model that ignored its cache could not carry a pattern on.
        assert complete("red green blue " * 5 + "red") == [" green blue red" * 2]
        assert complete("a b " * 20 + "a", "x y " * 20 + "x") == [" b a" * 3, " y x" * 3]
        complete("The")


def test_the_examples_with_smollm2(tencast_tool, tmp_path):
    path = fetch("smollm2", export.from_language_model, SMOLLM)
    tokenizer, prompt = AutoTokenizer.from_pretrained(SMOLLM), "red green blue " * 5 + "red"
    ids = text_example.build(tencast_tool, tmp_path, path)(6, tokenizer(prompt).input_ids).stdout
    assert tokenizer.decode(list(map(int, ids.split()))) == " green blue red" * 2
    vocabulary = hf_hub_download(SMOLLM, "tokenizer.json")
    printed = text_example.run_script(path, vocabulary, prompt, "--count=6")
    assert printed == " green blue red" * 2 + "\n"
