"""`tencast.export` of modules and programs, and .pt2 files."""

import io
import json
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import tencast
from tencast._torch import pt2


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)
        self.head.weight = self.embed.weight
        self.recur = nn.LSTM(8, 8, batch_first=True)
        self.attend = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.register_buffer("shift", torch.randn(8), persistent=False)

    def forward(self, ids, *, scale, repeats=2):
        x = self.attend(self.recur(self.embed(ids) + self.shift)[0])
        return {"logits": self.head(x) * scale * repeats, "parts": (None, x[:, -1])}


class Gate(nn.Module):
    """It is traced for one side of its branch."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.layer(x),))
        return y if x.shape[0] <= 8 else -y


def export_gate(model):
    shapes = {"x": {0: Dim("rows", max=8)}}
    return torch.export.export(model, (torch.randn(3, 4),), dynamic_shapes=shapes)


def assert_runs(session, model, **feeds):
    actual = session.run(None, {name: tensor.numpy() for name, tensor in feeds.items()})
    expected = [one for one in torch.utils._pytree.tree_leaves(model(**feeds)) if one is not None]
    for own, right in zip(actual, expected, strict=True):
        np.testing.assert_allclose(own, right, atol=1e-5, rtol=1e-5, strict=True)


def test_a_module(tmp_path):
    model = Tagger().eval()
    paths = tencast.export(
        model,
        torch.randint(20, (2, 5)),
        example_kwargs={"scale": torch.tensor(2.0), "repeats": 2},
        dynamic_shapes={"ids": {0: Dim("batch", max=4)}, "scale": None, "repeats": None},
        output_dir=tmp_path,
    )
    assert tmp_path / "Tagger.h" in paths
    session = tencast.InferenceSession(tmp_path)
    assert [(p.name, p.shape) for p in session.get_inputs()] == [
        ("ids", ["batch", 5]),
        ("scale", []),
    ]
    assert [port.name for port in session.get_outputs()] == ["result.logits", "result.parts.1"]
    for batch in 1, 4:
        assert_runs(session, model, ids=torch.randint(20, (batch, 5)), scale=torch.tensor(0.5))


def test_a_program(tmp_path):
    model = Gate()
    program = export_gate(model)
    tencast.export(program, output_dir=tmp_path, dims={"rows": (2, 6)})
    session = tencast.InferenceSession(tmp_path / "model.json")
    for sign in 1, -1:
        assert_runs(session, model, x=sign * torch.rand(6, 4))
    with pytest.raises(tencast.Error, match="'rows' must be between 0 and 8, as the model was"):
        tencast.export(program, output_dir=tmp_path, dims={"rows": 9})
    with pytest.raises(tencast.Error, match="give it alone"):
        tencast.export(program, torch.ones(3, 4))


class Parity(nn.Module):
    def forward(self, x, *rest):
        y = x + 1 if x.shape[0] % 2 == 0 else x - 1
        is_long = rest[0]["k"].shape[0] > x.shape[0] // 2
        return {"+": y, "-": -y if is_long else y}


@pytest.mark.parametrize("strict", [False, True])
def test_sizes_that_break_a_guard_are_refused(strict, tmp_path):
    model, shapes = Parity(), ({0: Dim.AUTO}, ({"k": {0: Dim.AUTO}},))
    examples = torch.ones(4), {"k": torch.ones(7)}
    program = torch.export.export(model, examples, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, saved := io.BytesIO())
    dims = {"x_0": (1, 16), "rest_0_k_0": (1, 16)}
    tencast.export(torch.export.load(saved), output_dir=tmp_path, dims=dims)
    session = tencast.InferenceSession(tmp_path)

    def run(*sizes):
        names = (port.name for port in session.get_inputs())
        arrays = (np.zeros(size, np.float32) for size in sizes)
        return session.run(None, dict(zip(names, arrays, strict=True)))

    assert [result.tolist() for result in run(6, 4)] == [[1] * 6, [-1] * 6]
    with pytest.raises(tencast.Error, match=r"only for sizes with x.shape\[0\] % 2 == 0"):
        run(5, 4)
    with pytest.raises(tencast.Error, match=r"only for sizes with .* // 2"):
        run(6, 3)


def test_what_cannot_be_exported(tmp_path):
    x = torch.randn(3, 4)
    with pytest.raises(tencast.Error, match=r"changes '\w+' in place.*eval"):
        tencast.export(nn.BatchNorm1d(4), x, output_dir=tmp_path)
    with pytest.raises(tencast.Error, match=r"torch\.export cannot capture"):
        tencast.export(nn.Linear(5, 2), x, output_dir=tmp_path)
    with pytest.raises(tencast.Error, match="divisor_override"):
        tencast.export(nn.AvgPool2d(2, divisor_override=3), x[None], output_dir=tmp_path)
    with pytest.raises(tencast.Error, match="donate_argnums is for JAX"):
        tencast.export(nn.ReLU(), x, donate_argnums=0)


def test_a_pt2_file(cli, tmp_path):
    model = Gate()
    torch.export.save(export_gate(model), tmp_path / "gate.pt2")
    cli("compile", "gate.pt2", "-o", "out")
    assert json.loads((tmp_path / "out" / "gate.json").read_text())["inputs"][0]["name"] == "x"
    assert_runs(tencast.InferenceSession(tmp_path / "out"), model, x=torch.randn(8, 4))

    session = tencast.InferenceSession(tmp_path / "gate.pt2")
    assert_runs(session, model, x=torch.randn(1, 4))
    with pytest.raises(tencast.Error, match="'x_0' must be between 0 and 8"):
        session.run(None, {"x": np.ones((9, 4), np.float32)})
    with pytest.raises(tencast.Error, match=r"by a path that ends in \.pt2"):
        tencast.InferenceSession((tmp_path / "gate.pt2").read_bytes())


class MakesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("data/sample_inputs/model.pt", "only tensors unpickled"),
        ("data/constants/opaque_obj_0", "pickled object"),
        ("data/aotinductor/model/model.so", "native code"),
    ],
)
def test_a_pt2_files_pickles_are_not_run(member, message, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "0")  # So that it is restored.
    saved, changed, pickled = io.BytesIO(), io.BytesIO(), io.BytesIO()
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(1),)), saved)
    torch.save(MakesFile(tmp_path / "made"), pickled)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(changed, "w") as new:
        members = {name: old.read(name) for name in old.namelist()}
        members[f"{old.namelist()[0].split('/')[0]}/{member}"] = pickled.getvalue()
        for name, content in members.items():
            new.writestr(name, content)
    with pytest.raises(tencast.Error, match=message):
        pt2._load(changed.getvalue())
    assert not (tmp_path / "made").exists()
