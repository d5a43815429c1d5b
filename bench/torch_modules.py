"""The modules that race under `torch.compile`, at batch 1 and with seeded weights."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from bench import BUILD
from bench.case import Case, Run
from bench.export import IMAGE_SHAPE, settle_batch_norms

BERT_TOKENS = 128


def _build_resnet18(torch: ModuleType) -> tuple[Any, tuple[Any, ...]]:
    import torchvision

    module = torchvision.models.resnet18()
    settle_batch_norms(module, lambda: torch.randn(2, *IMAGE_SHAPE))
    return module, (torch.randn(1, *IMAGE_SHAPE),)


def _build_vit(torch: ModuleType) -> tuple[Any, tuple[Any, ...]]:
    import timm

    return timm.create_model("vit_base_patch16_224"), (torch.randn(1, *IMAGE_SHAPE),)


def _build_bert(torch: ModuleType) -> tuple[Any, tuple[Any, ...]]:
    from transformers import BertConfig, BertModel

    config = BertConfig(return_dict=False)
    ids = torch.randint(config.vocab_size, (1, BERT_TOKENS))
    mask = (torch.arange(BERT_TOKENS) < BERT_TOKENS - 8).long().unsqueeze(0)
    return BertModel(config), (ids, mask)


MODULES: dict[str, Callable[[ModuleType], tuple[Any, tuple[Any, ...]]]] = {
    "resnet18": _build_resnet18,
    "vit-b16": _build_vit,
    "bert-base": _build_bert,
}


def open_module(
    settings: dict[str, Any] | None, torch: ModuleType, case: Case, threads: int
) -> Run:
    """`settings` are those of `torch.compile`, and None runs eagerly. Every cache starts empty."""
    sys.path.insert(0, str(BUILD / "python"))
    scratch = Path(os.environ["TENCAST_CACHE_DIR"])
    scratch.mkdir(exist_ok=True)
    # Inductor keeps its code and its precompiled headers in the temporary folder.
    tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(dir=scratch)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.tempdir
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    module, arguments = MODULES[case.name](torch)
    module.eval()
    compiled: list[Any] = []

    def run(_: object) -> list[Any]:
        if not compiled:  # Loading a back end is part of the first call.
            compiled.append(module if settings is None else torch.compile(module, **settings))
        with torch.no_grad():
            results = compiled[0](*arguments)
        return [one.numpy() for one in (results if isinstance(results, tuple) else [results])]

    return run
