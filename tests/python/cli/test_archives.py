"""What the commands require of a .npz file, and promise of one that they write."""

import io
import struct
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from helpers.commands import Command
from helpers.small_models import sample, save, sum_and_difference

# Of the fields in a member's entry in the central directory.
FLAGS, PACKED_SIZE, SIZE = 8, 20, 24


@pytest.fixture
def cli(tencast_tool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(sum_and_difference([3, 8]), "two.onnx")
    return Command(tencast_tool, tmp_path)


def pack(method):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name in "ab":
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, sample(3, 8))
    return bytearray(file.getvalue())


def test_equal_arrays_give_equal_files(cli, tmp_path, monkeypatch):
    (tmp_path / "in.npz").write_bytes(pack(zipfile.ZIP_STORED))
    for output, zone in (("west.npz", "WWW+11"), ("east.npz", "EEE-13")):
        monkeypatch.setenv("TZ", zone)
        cli("run", "two.onnx", "--input", "in.npz", "-o", output)
    assert (tmp_path / "west.npz").read_bytes() == (tmp_path / "east.npz").read_bytes()
    members = zipfile.ZipFile("west.npz").infolist()
    assert {member.date_time for member in members} == {(1980, 1, 1, 0, 0, 0)}
    assert_array_equal(np.load("west.npz")["difference"], np.zeros((3, 8)))


@pytest.mark.parametrize(
    ("method", "fields", "message"),
    [
        (zipfile.ZIP_BZIP2, {}, "'a.npy' is encrypted, or compressed in a way"),
        (zipfile.ZIP_STORED, {FLAGS: 1}, "'a.npy' is encrypted, or compressed in a way"),
        (zipfile.ZIP_DEFLATED, {SIZE: 2**31}, "truncated or damaged"),
        (zipfile.ZIP_DEFLATED, {SIZE: 2**31, PACKED_SIZE: 2**31}, "truncated or damaged"),
        (zipfile.ZIP_DEFLATED, {SIZE: 200}, "truncated or damaged"),
        (zipfile.ZIP_DEFLATED, {SIZE: 300}, "truncated or damaged"),
    ],
)
def test_refused_members(cli, tmp_path, method, fields, message):
    archive = pack(method)
    for offset, value in fields.items():
        struct.pack_into("<I", archive, archive.index(b"PK\1\2") + offset, value)
    (tmp_path / "in.npz").write_bytes(archive)
    assert message in cli("run", "two.onnx", "--input", "in.npz", status=1)
