"""What reaches the disk, and who can read it there."""

import os
import stat
import struct

import numpy as np
import pytest

import tencast
from helpers.small_models import Network, identity, sample, save, sum_and_difference
from tencast import backend


@pytest.fixture(autouse=True)
def _umask():
    previous = os.umask(0o002)
    yield
    os.umask(previous)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("opener", [tencast.InferenceSession, backend.prepare])
@pytest.mark.parametrize(
    ("by_path", "options", "is_cached"),
    [
        (True, {}, True),
        (True, {"constants": {"b": 2}}, True),
        (True, {"constants": {"b": np.float32([2])}}, False),
        (True, {"constants": {"b": [2]}}, False),
        (True, {"constants": {"b": [2]}, "cache": True}, True),
        (True, {"cache": False}, False),
        (False, {}, False),
        (False, {"cache": True}, True),
    ],
)
def test_what_is_cached(tmp_path, cache_dir, opener, by_path, options, is_cached):
    model = sum_and_difference([1])
    opener(save(model, tmp_path / "m.onnx") if by_path else model.SerializeToString(), **options)
    assert len(list(cache_dir.iterdir())) == is_cached


def test_later_variants_of_bytes_stay_off_the_disk(cache_dir):
    network = Network("rows")
    network.check(backend.prepare(network.model).session, 0)
    assert list(cache_dir.iterdir()) == []


def test_a_file_in_memory_stays_off_the_disk(cache_dir):
    network = Network()
    with open(os.memfd_create("model"), "wb", buffering=0) as file:
        file.write(network.bytes)
        network.check(tencast.InferenceSession(f"/proc/self/fd/{file.fileno()}"))
    assert list(cache_dir.iterdir()) == []


def test_the_cache_is_private(tmp_path, monkeypatch, cli):
    folder = tmp_path / "new" / "cache"
    monkeypatch.setenv("TENCAST_CACHE_DIR", str(folder))
    cli("mlgo", "flags", "--arch", "x86-64")
    tencast.InferenceSession(Network().bytes, cache=True)
    (entry,) = folder.glob("*.tencast")
    assert [get_mode(path) for path in (folder, folder / "policies", entry)] == [
        0o700,
        0o700,
        0o600,
    ]


@pytest.mark.parametrize("cache", [False, True])
def test_an_entry_that_others_can_read_is_made_private(cache_dir, cache):
    old = cache_dir / f"{'0' * 32}.tencast"
    old.touch(0o644)
    tencast.InferenceSession(Network().bytes, cache=cache)
    assert get_mode(old) == 0o600


@pytest.fixture
def write_output(cli):
    save(identity([4]), cli.folder / "m.onnx")
    np.save(cli.folder / "x.npy", sample(4))

    def write(name):
        cli("run", "m.onnx", "--input", "x.npy", "-o", name)
        assert np.array_equal(np.load(cli.folder / name), sample(4))
        assert list(cli.folder.rglob(".*")) == []
        return cli.folder / name

    return write


def test_a_new_file_gets_the_umasks_mode(write_output):
    assert get_mode(write_output("y.npy")) == 0o664


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_mode_and_owner(tmp_path, write_output, mode):
    path = tmp_path / "y.npy"
    path.touch()
    path.chmod(mode)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    write_output(path.name)
    assert (get_mode(path), path.stat().st_uid, path.stat().st_gid) == (mode, *owner)


def test_a_replaced_file_keeps_its_access_list(tmp_path, write_output):
    path, name = tmp_path / "y.npy", "system.posix_acl_access"
    path.touch()
    # The owner and one other user may read; the group, whose bits then show the mask, may not.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, name, access)
    except OSError:
        pytest.skip("this file system has no access lists")
    assert os.getxattr(write_output(path.name), name) == access


@pytest.mark.parametrize("exists", [False, True])
def test_a_link_is_written_through(tmp_path, write_output, exists):
    target = tmp_path / "private" / "y.npy"
    target.parent.mkdir(0o700)
    if exists:
        target.touch(0o600)
    (tmp_path / "link.npy").symlink_to("private/y.npy")
    assert write_output("link.npy").is_symlink()
    assert get_mode(target) == (0o600 if exists else 0o664)
