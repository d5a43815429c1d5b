"""The JIT's cache on disk never gives a wrong answer or a failure."""

import fcntl
import os
import resource
import signal
import subprocess
import sys

import pytest

import tencast
from helpers.small_models import Network, save
from tencast._internal import statistics

COMPILED, HIT = (1, 0), (0, 1)


def use(network, source=None, **options):
    """Checks the answer, and tells how the code was come by."""
    session = tencast.InferenceSession(source or network.bytes, cache=True, **options)
    network.check(session)
    return statistics(session)[:2]


def test_entries_follow_content_and_options(tmp_path):
    network, other = Network("rows"), Network("rows", seed=2)
    path = save(network.model, tmp_path / "net.onnx")
    assert use(network, path) == COMPILED
    assert use(network, threads=3) == HIT
    assert use(network, dims={"rows": 3}) == COMPILED
    assert use(network, dims={"rows": (3, 4)}) == COMPILED

    before = path.stat()
    save(other.model, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert use(other, path) == COMPILED


def test_entries_follow_external_data(tmp_path):
    contents = set()
    for seed, outcome in [(1, COMPILED), (2, COMPILED), (1, HIT)]:
        network = Network(seed=seed)
        (tmp_path / "data").unlink(missing_ok=True)
        path = save(
            network.model, tmp_path / "net.onnx", save_as_external_data=True, location="data"
        )
        contents.add(path.read_bytes())
        assert use(network, path) == outcome
    assert len(contents) == 1


def test_damage_anywhere_is_repaired(cache_dir):
    network = Network(hidden=512)
    use(network)
    (entry,) = cache_dir.iterdir()
    good = entry.read_bytes()
    # The weights, the table, the library and the trailer's fields.
    library = good.index(b"\x7fELF")
    places = [0, library - 100, library + 600, *(len(good) - back for back in (56, 48, 9, 8, 1))]
    flipped = [good[:at] + bytes([good[at] ^ 0x40]) + good[at + 1 :] for at in places]
    for damaged in [*flipped, b"", good[:-1], bytes(len(good))]:
        entry.write_bytes(damaged)
        assert use(network) == COMPILED
        assert use(network) == HIT


def test_an_entry_under_anothers_name(cache_dir):
    use(Network(seed=1))
    (first,) = cache_dir.iterdir()
    use(Network(seed=2))
    (second,) = set(cache_dir.iterdir()) - {first}
    second.replace(first)
    assert use(Network(seed=1)) == COMPILED


def test_a_folder_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # Unlike a folder's permissions, this stops root too.
    for folder in (tmp_path / "file", tmp_path / "file" / "cache"):
        monkeypatch.setenv("TENCAST_CACHE_DIR", str(folder))
        assert [use(Network()), use(Network())] == [COMPILED, COMPILED]


def test_a_read_only_folder_still_serves(cache_dir):
    use(Network())
    cache_dir.chmod(0o500)
    assert use(Network()) == HIT
    assert use(Network(seed=2)) == COMPILED
    cache_dir.chmod(0o700)


def test_default_folders(tmp_path, monkeypatch):
    monkeypatch.delenv("TENCAST_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    for xdg, folder in [(tmp_path / "xdg", "xdg/tencast"), ("relative", ".cache/tencast")]:
        monkeypatch.setenv("XDG_CACHE_HOME", str(xdg))
        use(Network())
        assert len(list((tmp_path / folder).iterdir())) == 1


def open_with_file_limit(path, on_excess):
    """Opens a model in a process whose files cannot pass 100 KB."""
    script = (
        f"import signal, sys, tencast; signal.signal(signal.SIGXFSZ, signal.{on_excess});"
        "tencast.InferenceSession(sys.argv[1])"
    )

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    return subprocess.run([sys.executable, "-Bc", script, path], preexec_fn=limit).returncode


def test_a_kill_while_writing(cache_dir, tmp_path):
    network = Network(hidden=8192)
    path = save(network.model, tmp_path / "net.onnx")
    assert open_with_file_limit(path, "SIG_DFL") == -signal.SIGXFSZ
    (partial,) = cache_dir.iterdir()
    assert partial.stat().st_size == 100_000
    assert [use(network), use(network)] == [COMPILED, HIT]
    assert not partial.exists()


def test_a_full_disk(cache_dir, tmp_path):
    path = save(Network(hidden=8192).model, tmp_path / "net.onnx")
    assert open_with_file_limit(path, "SIG_IGN") == 0
    assert list(cache_dir.iterdir()) == []


def test_a_file_being_written_is_left_alone(cache_dir):
    with (cache_dir / ".tencast-0123.tmp").open("wb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(b"so far")
        use(Network())
        assert os.path.exists(file.name)


def test_several_processes_at_once(cache_dir, tmp_path, tencast_tool):
    network = Network(hidden=8192)
    command = [tencast_tool, "bench", save(network.model, tmp_path / "net.onnx"), "--runs", "1"]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert len(list(cache_dir.iterdir())) == 1
    assert use(network) == HIT


def test_the_cap_evicts_the_least_recently_used(cache_dir, monkeypatch):
    first, second, third = (Network(seed=seed) for seed in range(3))
    use(first)
    (entry,) = cache_dir.iterdir()
    monkeypatch.setenv("TENCAST_CACHE_SIZE", str(entry.stat().st_size * 5 // 2))
    stranger = cache_dir / "notes.tencast"
    stranger.write_bytes(bytes(1 << 20))
    assert [use(second), use(first), use(third)] == [COMPILED, HIT, COMPILED]
    assert [use(first), use(third), use(second)] == [HIT, HIT, COMPILED]
    assert stranger.exists()


@pytest.mark.parametrize("size", ["0", "1K"])
def test_what_cannot_fit_is_not_stored(cache_dir, monkeypatch, size):
    monkeypatch.setenv("TENCAST_CACHE_SIZE", size)
    use(Network())
    assert list(cache_dir.iterdir()) == []


def test_a_malformed_cap(monkeypatch):
    monkeypatch.setenv("TENCAST_CACHE_SIZE", "lots")
    with pytest.raises(tencast.Error, match="TENCAST_CACHE_SIZE is 'lots'"):
        use(Network())
