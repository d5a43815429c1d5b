"""However a weight changes, the next call has its new value."""

import copy
import ctypes
import gc
import mmap
import os
import weakref

import pytest
import torch
from comparing import assert_close, check, compile_
from torch import nn

from tencast._torch import segment, weights

# 256 KB, which is enough to be watched rather than hashed.
WIDTH = 256
X = torch.linspace(1, 2, 2 * WIDTH).view(2, WIDTH)


def settle(model):
    """A weight is watched once it has been the same twice."""
    return check(model, X, X, X, tolerances={"atol": 1e-4, "rtol": 1e-4})


def assert_follows(compiled, model, change):
    before = model(X)
    change()
    assert (model(X) - before).abs().max() > 0.01
    assert_close(compiled(X), model(X), atol=1e-4, rtol=1e-4)


def take_step(model):
    model.weight.grad = torch.ones_like(model.weight)
    torch.optim.Adam([model.weight], fused=True).step()


def read_from_pipe(model):
    """The kernel writes."""
    reader, writer = os.pipe()
    with open(reader, "rb", 0) as source, open(writer, "wb", 0) as sink:
        sink.write(torch.ones(8).numpy().tobytes())
        source.readinto(model.weight.detach().numpy()[100, :8])


CHANGES = {
    "in place": lambda m: m.weight.mul_(2),
    "optimiser": take_step,
    "load_state_dict": lambda m: m.load_state_dict(nn.Linear(WIDTH, WIDTH).state_dict()),
    "assigned": lambda m: m.load_state_dict(nn.Linear(WIDTH, WIDTH).state_dict(), assign=True),
    "new data": lambda m: setattr(m.weight, "data", m.weight * 2),
    "through data": lambda m: m.weight.data[100, 7].add_(1),
    "bias": lambda m: m.bias.data[3].add_(1),
    "replaced": lambda m: setattr(m, "weight", nn.Parameter(m.weight * 2)),
    "transposed": lambda m: m.weight.t_(),
    "converted": lambda m: m.to(torch.float8_e5m2).float(),
    "system call": read_from_pipe,
}


@pytest.mark.parametrize("how", CHANGES)
def test_changes(how):
    model = nn.Linear(WIDTH, WIDTH)
    assert_follows(settle(model), model, lambda: CHANGES[how](model))


def test_one_element_through_a_view_or_a_pointer_from_before():
    model = nn.Linear(WIDTH, WIDTH)
    array, address = model.weight.detach().numpy().ravel(), model.weight.data_ptr()
    compiled = settle(model)
    for index in 0, 30000, -1:  # The first and the last share their pages with other data.
        assert_follows(compiled, model, lambda index=index: array.put(index, 5))
        for _ in range(weights.FIRST_PATIENCE * 9):  # It is packed again.
            compiled(X)
    assert_follows(compiled, model, lambda: ctypes.memset(address + 40000, 0, 1024))


def test_inference_tensors():
    with torch.inference_mode():
        model = nn.Linear(WIDTH, WIDTH)
        assert_follows(settle(model), model, lambda: model.weight.mul_(2))


def test_batch_norm_statistics():
    model = nn.Sequential(nn.Linear(WIDTH, 8), nn.BatchNorm1d(8)).eval()
    twin, compiled, batch = copy.deepcopy(model), settle(model), torch.randn(5, WIDTH)
    assert_close(compiled.train()(batch), twin.train()(batch), atol=1e-4, rtol=1e-4)
    assert_close(model.state_dict(), twin.state_dict())
    assert_close(compiled.eval()(X), twin.eval()(X), atol=1e-4, rtol=1e-4)


def lay_weight_in(model, memory):
    weight = torch.frombuffer(memory, dtype=torch.float32).view(WIDTH, WIDTH)
    model.weight.data = weight.copy_(model.weight)


def test_another_process_writes_shared_memory():
    model = nn.Linear(WIDTH, WIDTH).share_memory()
    array = model.weight.detach().numpy()

    def write_in_child():
        if (child := os.fork()) == 0:
            array[100] = 1
            os._exit(0)
        os.waitpid(child, 0)

    assert_follows(settle(model), model, write_in_child)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_mapped_file_is_rewritten(is_shared, tmp_path):
    model, path = nn.Linear(WIDTH, WIDTH), tmp_path / "weight"
    path.write_bytes(model.weight.numpy().tobytes())
    model.weight.data = torch.from_file(str(path), is_shared, WIDTH**2).view(WIDTH, WIDTH)
    compiled = settle(model)
    with path.open("r+b") as file:
        file.write(bytes(WIDTH**2 * 4))
    assert_close(compiled(X), model(X), atol=1e-4, rtol=1e-4)
    assert_follows(compiled, model, lambda: model.weight.data[100].add_(1))


def test_pages_that_are_discarded():
    model, memory = nn.Linear(WIDTH, WIDTH), mmap.mmap(-1, WIDTH**2 * 4, mmap.MAP_PRIVATE)
    lay_weight_in(model, memory)
    assert_follows(settle(model), model, lambda: memory.madvise(mmap.MADV_DONTNEED, 8192, 4096))


def test_an_address_that_is_used_again():
    memory = mmap.mmap(-1, WIDTH**2 * 4, mmap.MAP_PRIVATE)
    for _ in range(3):
        model = nn.Linear(WIDTH, WIDTH, bias=False)
        lay_weight_in(model, memory)
        settle(model)


def test_weights_that_overlap():
    """Watching the pages anew for one must not hide a write from the other."""
    memory, whole, part = torch.randn(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 100)
    whole.weight.data, part.weight.data = memory, memory[50:150]
    compiled = settle(whole)
    assert_follows(compiled, whole, lambda: (memory[100].add_(1), settle(part)))


def test_the_child_of_a_fork():
    model, threads = nn.Linear(WIDTH, WIDTH), torch.get_num_threads()
    torch.set_num_threads(1)  # OpenMP does not survive a fork.
    try:
        compiled = settle(model)
        if (child := os.fork()) == 0:
            is_right = False
            try:
                assert_follows(compiled, model, lambda: model.weight.data[100].add_(1))
                is_right = True
            finally:
                os._exit(not is_right)
        assert os.waitpid(child, 0)[1] == 0
    finally:
        torch.set_num_threads(threads)


def test_instances_of_one_class_each_get_their_weights_packed(compilations):
    models = [nn.Linear(WIDTH, 8) for _ in range(3)]
    models.append(copy.deepcopy(models[0]))
    compiled = [compile_(model) for model in models]
    for _ in range(weights.FIRST_PATIENCE + 3):
        assert_close([one(X) for one in compiled], [one(X) for one in models])
    assert compilations == [2, 0, 2, 2]


def test_weights_that_keep_changing_are_fed_until_they_stop(compilations):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 4))
    compiled = settle(model)
    for layer in [model[1]] * 20 + [model[0]] * 20:
        assert_follows(compiled, model, lambda layer=layer: layer.bias.data.add_(0.5))
    assert compilations == [4, 3, 0]
    for _ in range(5 * weights.FIRST_PATIENCE):
        compiled(X)
    assert compilations == [4, 3, 0, 4]


def test_the_packed_copy_is_freed_with_the_weights(monkeypatch):
    sessions, original = [], segment.Segment._compile

    def remember(*arguments):
        session = original(*arguments)
        sessions.append(weakref.ref(session))
        return session

    monkeypatch.setattr(segment.Segment, "_compile", remember)
    model = nn.Linear(WIDTH, WIDTH)
    settle(model)
    assert sessions[0]()
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    gc.collect()
    assert not sessions[0]()
