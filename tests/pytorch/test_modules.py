"""The kinds of modules that people have, shrunk. All of each is compiled."""

import pytest
import timm
import torch
import transformers
from bench.export import settle_batch_norms
from comparing import assert_close, check, compile_
from torch import nn
from torch.nn import functional

LOOSE = {"atol": 1e-4, "rtol": 1e-4}
TEXT = {"vocab_size": 99, "num_hidden_layers": 1, "num_attention_heads": 4, "hidden_size": 32}

PICTURE_MODELS = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_vit": {"img_size": 64, "depth": 1},
    "swin_tiny_patch4_window7_224": {
        "img_size": 64,
        "window_size": 4,
        "embed_dim": 12,
        "depths": (2, 1),
        "num_heads": (2, 2),
    },
}


@pytest.mark.parametrize("name", PICTURE_MODELS)
def test_timm(name, compilations):
    model = timm.create_model(name, num_classes=10, **PICTURE_MODELS[name])
    settle_batch_norms(model, lambda: torch.randn(4, 3, 64, 64))
    check(model.eval(), torch.randn(2, 3, 64, 64), tolerances=LOOSE)
    assert len(compilations) == 1


def test_bert_with_padding_and_any_size(compilations):
    config = transformers.BertConfig(intermediate_size=48, return_dict=False, **TEXT)
    sizes = (2, 5), (3, 9)
    calls = [(torch.randint(99, s), torch.ones(s, dtype=torch.long).tril(2)) for s in sizes]
    check(transformers.BertModel(config).eval(), *calls, tolerances=LOOSE, dynamic=True)
    assert len(compilations) == 1


@pytest.mark.parametrize(
    ("config", "cache"),
    [
        (transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **TEXT), "dynamic"),
        (transformers.LlamaConfig(intermediate_size=48, num_key_value_heads=2, **TEXT), "static"),
    ],
    ids=["gpt2", "llama"],
)
def test_generate(config, cache, compilations):
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    ids = torch.randint(3, 99, (2, 4))
    settings = {
        "attention_mask": torch.tensor([[0, 1, 1, 1], [1, 1, 1, 1]]),
        "cache_implementation": cache,
        "min_new_tokens": 8,
        "max_new_tokens": 8,
        "pad_token_id": 0,
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    expected = model.generate(ids, **settings)
    model.forward = compile_(model.forward)
    actual = model.generate(ids, **settings)
    assert_close((actual.sequences, actual.logits), (expected.sequences, expected.logits), **LOOSE)
    assert 1 <= len(compilations) <= 3


@pytest.mark.parametrize("is_norm_first", [False, True])
def test_the_fast_path_of_an_encoder(is_norm_first, compilations):
    activation = "gelu" if is_norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        16, 2, 24, activation=activation, batch_first=True, norm_first=is_norm_first
    )
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()
    x, causal = torch.randn(2, 5, 16), torch.ones(5, 5).triu(1).bool()
    padding = torch.arange(5) >= torch.tensor([[3], [5]])
    check(model, x, (x, None, padding), (x, causal, padding, True), tolerances=LOOSE)
    assert len(compilations) == 3


@pytest.mark.parametrize("needs_weights", [False, True])
def test_the_fast_path_of_attention(needs_weights):
    model, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), torch.randn(2, 5, 16)
    check(lambda x: model(x, x, x, need_weights=needs_weights), x)


def test_a_row_that_may_attend_to_nothing_is_zero():
    q, k, v = torch.randn(3, 1, 2, 4, 8)
    mask = torch.ones(4, 4).tril(-1).bool()
    check(functional.scaled_dot_product_attention, (q, k, v, mask), (q, k, v, mask[:, :1]))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers(kind, compilations):
    layer, head = kind(6, 8, 2, batch_first=True, bidirectional=True).eval(), nn.Linear(16, 2)

    def function(x):
        y, state = layer(x)
        return head(y), state

    with torch._dynamo.config.patch(allow_rnn=True):
        check(function, torch.randn(2, 3, 6), tolerances=LOOSE)
    assert len(compilations) == 1 and compilations[0] >= 18


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_resizing(mode):
    def function(x):
        sizes = {"scale_factor": 2}, {"scale_factor": 1.7}, {"size": (4, 11)}
        return [functional.interpolate(x, mode=mode, **size) for size in sizes]

    check(function, torch.randn(1, 2, 5, 7), tolerances=LOOSE)


def test_edges_that_the_exporter_gets_wrong():
    def function(x, y):
        return torch.atan2(x, y), x // y, x.sign(), (x.nan_to_num() * 300).byte()

    x = torch.tensor([0.0, -0.0, 1.0, -1.0, torch.nan])
    check(function, (x, torch.tensor([-1.0, -1.0, 0.1, -torch.inf, 1.0])))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_network_in_half_precision(dtype):
    model = timm.create_model("test_vit", img_size=32, depth=1, num_classes=5).eval().to(dtype)
    check(model, torch.randn(2, 3, 32, 32).to(dtype), tolerances={"atol": 0.02, "rtol": 0.02})


def test_small_and_large_arguments_keep_their_digits():
    def function(x):
        return x.log1p(), x.expm1(), (x * 1e9) % 7, torch.arange(0.1, 1.1, 0.1)

    check(
        function, torch.tensor([1e-12, -3e-7, 0.3, 0.7, 20]), tolerances={"atol": 0, "rtol": 1e-6}
    )
