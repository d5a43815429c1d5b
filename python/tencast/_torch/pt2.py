"""Turns a .pt2 file, on standard input, into ONNX. The compiler runs this in a new process."""

import io
import os
import re
import sys
import zipfile

import torch

from tencast._native import Error
from tencast._torch.exporting import to_onnx
from tencast._torch.fallback import describe

# PyTorch would run their code as it loads them, whatever it is told.
_ACTIVE_MEMBERS = re.compile(r"aotinductor|custom_obj_|opaque_obj_", re.IGNORECASE)


def _load(content: bytes) -> torch.export.ExportedProgram:
    try:
        names = zipfile.ZipFile(io.BytesIO(content)).namelist()
    except zipfile.BadZipFile:
        raise Error("the file is damaged, or is not from torch.export.save") from None
    # The first folder has the file's name.
    members = [name.partition("/")[2] for name in names]
    if active := next(filter(_ACTIVE_MEMBERS.search, members), None):
        raise Error(
            f"'{active}' in this archive is native code or a pickled object, which Tencast does "
            "not load; save a program that holds only tensors, with torch.export.save"
        )
    if "archive_format" not in members:
        raise Error("this is not a program from torch.export.save of PyTorch 2.8 or later")
    # This overrides the loader, which asks for unrestricted unpickling.
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"
    os.environ.pop("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", None)
    try:
        return torch.export.load(io.BytesIO(content))
    except Exception as error:
        raise Error(
            f"PyTorch cannot load this program with only tensors unpickled: {describe(error)}. If "
            "you trust the file, load it in Python, and give the program to tencast.export"
        ) from None


def main() -> None:
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not end up in the model.
    with output:
        output.write(to_onnx(_load(sys.stdin.buffer.read())))
