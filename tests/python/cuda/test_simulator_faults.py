"""The simulator catches each kind of planted fault, and passes a twin that lacks it."""

import re

import numpy as np
import pytest

from helpers.cuda_driver import DriverError, call, get, make_ptx

LOAD, STORE = "ld.global.u32 %r0, [%x];", "st.global.u32 [%y], %t;"
WRITE_TILE = "st.shared.u32 [%s], %t;"
COPY = "cp.async.ca.shared.global [%s], [%x], 4; cp.async.commit_group;"
OTHER_WARP, OTHER_LANE = "xor.b32 %r1, %s, 128;", "xor.b32 %r1, %s, 4;"
BY_BLOCK = "mad.wide.u32 %y, %b, <0|256>, %y;"

# Two blocks of 64 threads run each body. x has 256 written bytes, and y 512 unwritten ones.
# Of `<a|b>`, the first is the fault and the second its remedy.
PLANTED = [
    ("out of bounds", "ld.global.u8 %r0, [%x+<4|3>];"),
    ("out of bounds", "ld.global.u32 %r0, [%x+<-4|0>];"),
    ("out of bounds", "st.shared.u32 [%s+<3844|3840>], %t;"),
    ("out of bounds", ".local .align 4 .b8 frame[8]; st.local.u32 [frame+<8|4>], %t;"),
    ("misaligned", "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%x0+<8|16>];"),
    ("misaligned", "st.shared.u16 [%s+<1|2>], %t;"),
    ("unwritten memory", "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [<%y0|%x0>];"),
    ("unwritten memory", "st.global.<u16|u32> [%y], 0; ld.global.u32 %r0, [%y];"),
    ("unwritten memory", "st.shared.<u16|u32> [%s], %t; ld.shared.u32 %r0, [%s];"),
    (
        "race on shared",
        f"{WRITE_TILE} <bar.warp.sync -1|bar.sync 0>; {OTHER_WARP} st.shared.u32 [%r1], %t;",
    ),
    ("race on shared", f"{WRITE_TILE} <|bar.warp.sync -1;> {OTHER_LANE} ld.shared.u32 %r0, [%r1];"),
    (
        "race on shared",
        f"{WRITE_TILE} bar.sync 0; ld.shared.u32 %r0, [tile]; <|bar.sync 0;> st.shared.u8 [%s], 9;",
    ),
    ("race on global", f"{BY_BLOCK} st.global.u32 [%y], %b;"),
    ("race on global", f"{LOAD} setp.eq.u32 %p, %b, 0; @%p st.global.u32 [<%x|%y>], 99;"),
    ("race on global", f"{LOAD} setp.eq.u32 %p, %b, 1; @%p st.global.u32 [<%x|%y>], 99;"),
    (
        "race on global",
        f"mad.wide.u32 %y, %b, 256, %y; {STORE} <|bar.sync 0;> xor.b64 %y, %y, 128; {STORE}",
    ),
    ("race on global", "st.global.u32 [%y0], <%t|7>;"),
    ("race on global", f"{STORE} ld.global<.nc|>.u32 %r0, [%y];"),
    ("missed barrier", "setp.lt.u32 %p, %t, <32|64>; @%p bar.sync 0;"),
    ("missed barrier", "setp.lt.u32 %p, %t, <60|64>; @%p bar.sync 0;"),
    (
        "missed barrier",
        "setp.lt.u32 %p, %t, 4; @%p shfl.sync.idx.b32 %r0, %t, 0, 31, <-1|15>; barrier.sync 0;",
    ),
    ("copy not awaited", f"{COPY} cp.async.wait_group <1|0>; ld.shared.u32 %r0, [%s];"),
    (
        "race on shared",
        f"{COPY} cp.async.wait_all; <|bar.sync 0;> {OTHER_LANE} ld.shared.u32 %r0, [%r1];",
    ),
    ("trap", "setp.eq.u32 %p, %t, <63|64>; @%p trap;"),
]


def run(device, body, x=None, grid=2, block=64, **options):
    x = device.upload(np.arange(64, dtype="i")) if x is None else x
    device.launch(device.load(make_ptx(body, **options))("k"), grid, block, x, device.allocate(512))
    device.synchronize()


@pytest.mark.parametrize(("kind", "body"), PLANTED)
def test_a_planted_fault_is_caught_and_its_twin_passes(device, kind, body):
    faulty, clean = (re.sub(r"<(.*?)\|(.*?)>", choice, body) for choice in (r"\1", r"\2"))
    with pytest.raises(DriverError) as caught:
        run(device, faulty)
    assert caught.value.fault.startswith(kind)
    codes = {"out of bounds": "ILLEGAL_ADDRESS", "misaligned": "MISALIGNED_ADDRESS"}
    assert caught.value.name == codes.get(kind, "LAUNCH_FAILED")
    run(device, clean)


def test_a_fault_says_where_it_is(device, capfd):
    x = device.upload(np.zeros(40, "i"))
    with pytest.raises(DriverError):
        run(device, LOAD, x, grid=1)
    assert capfd.readouterr().err == (
        f"tencast simulator: out of bounds in k, PTX line 12 ({LOAD}), block (0, 0, 0), thread "
        f"(40, 0, 0): address {x + 160:#x}: 4 bytes at offset 160 of an allocation of 160\n"
    )


def test_kernels_use_only_live_device_memory_and_pinned_memory(device):
    pinned, freed, pageable = get("cuMemAllocHost_v2", 256), device.allocate(256), np.zeros(1 << 16)
    device.free(freed)
    run(device, LOAD, pinned)
    call("cuMemFreeHost", pinned)
    with pytest.raises(DriverError, match="ILLEGAL_ADDRESS use after free"):
        run(device, LOAD, freed)
    with pytest.raises(DriverError, match="ILLEGAL_ADDRESS not device memory"):
        run(device, LOAD, pageable[1 << 15 :].ctypes.data)


def test_copies_carry_unwritten_bytes(device):
    source, x = device.allocate(256), device.upload(np.zeros(64, "i"))
    call("cuMemsetD8_v2", source, 7, 255)
    call("cuMemcpyDtoD_v2", x, source, 256)
    assert device.download(x, 256, "B").tolist() == [7] * 255 + [255]
    run(device, "ld.global.u16 %r0, [%x];", x)
    with pytest.raises(DriverError, match="unwritten memory"):
        run(device, LOAD, x)
    with pytest.raises(DriverError, match="INVALID_VALUE out of bounds in a copy"):
        device.download(x, 257, "B")


@pytest.mark.parametrize(
    ("tuning", "allowed", "refused"),
    [
        ("", (1, 1024), (1, (512, 3))),
        ("", (1, (1, 1, 64)), (1, (1, 1, 65))),
        ("", ((1, 2), 1), ((1, 65536), 1)),
        ("", (1, 1), (0, 1)),
        (".maxntid 64", (1, (8, 8)), (1, 65)),
        (".reqntid 64", (1, 64), (1, 32)),
    ],
)
def test_a_launch_keeps_to_the_limits(device, tuning, allowed, refused):
    run(device, "", 0, *allowed, tuning=tuning)
    with pytest.raises(DriverError, match="INVALID_VALUE launch over the limits"):
        run(device, "", 0, *refused, tuning=tuning)


def test_much_shared_memory_must_be_dynamic_and_asked_for(device):
    device.load(make_ptx(".shared .b8 more[45056];"))
    with pytest.raises(DriverError, match=r"INVALID_PTX .* over 48 KiB"):
        device.load(make_ptx(".shared .b8 more[45057];"))
    ptx = make_ptx("st.shared.u8 [rest+99999], 0;", ".extern .shared .b8 rest[];")
    kernel, nulls = device.load(ptx)("k"), np.zeros(1, np.uint64)
    pointers = np.full(2, nulls.ctypes.data)
    with pytest.raises(DriverError, match="MAX_DYNAMIC_SHARED_SIZE_BYTES"):
        call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 100_000, 0, pointers, None)
    device.launch(kernel, 1, 1, 0, 0, shared=100_000)
    device.synchronize()
    with pytest.raises(DriverError, match="at most 232448 bytes"):
        device.launch(kernel, 1, 1, 0, 0, shared=230_000)


@pytest.mark.parametrize(
    ("ptx", "problem"),
    [
        (make_ptx("frobnicate.u32 %r0;"), "line 12 .* unknown instruction 'frobnicate'"),
        (make_ptx("add.quickly.u32 %r0, %t, 1;"), "unknown modifier 'quickly'"),
        (make_ptx("add.u32 %r0, %x, 1;"), "a register of 64 bits"),
        (make_ptx("bra nowhere;"), "unknown label"),
        (make_ptx("griddepcontrol.wait;", target="sm_80"), "needs .target sm_90"),
        (make_ptx("", target="sm_100"), "does not run on this GPU"),
        (make_ptx("").replace(".u64 y)", ".u64 y, .param .b8 z[32760])"), "parameters of k"),
    ],
    ids=range(7),
)
def test_bad_ptx_is_refused(device, ptx, problem):
    with pytest.raises(DriverError, match=f"INVALID_PTX .*{problem}"):
        device.load(ptx)


@pytest.mark.parametrize(
    ("early", "is_legal"), [(LOAD, True), ("ld.global.u32 %r0, [%y];", False), (STORE, False)]
)
def test_an_overlapped_launch_reads_only_copied_data_before_it_waits(device, early, is_legal):
    arguments = device.upload(np.zeros(64, "i")), device.allocate(256)

    def launch_after_a_store(body):
        # The launch between does not hide the store: it may have let the last one start at once.
        for i, one in enumerate([STORE, "griddepcontrol.wait;", body]):
            kernel = device.load(make_ptx(one))("k")
            device.launch(kernel, 1, 64, *arguments, programmatic=i > 0)
        device.synchronize()

    launch_after_a_store(f"griddepcontrol.wait; {early}")
    if is_legal:
        launch_after_a_store(f"{early} griddepcontrol.wait;")
    else:
        with pytest.raises(DriverError, match="access before griddepcontrol"):
            launch_after_a_store(f"{early} griddepcontrol.wait;")


def test_the_seed_orders_blocks_and_warps(device, monkeypatch):
    def get_order(seed):
        monkeypatch.setenv("TENCAST_SIMULATOR_SEED", str(seed))
        x = device.upload(np.zeros(1, "i"))
        y = device.allocate(4 * 512)
        body = "atom.add.u32 %r0, [%x0], 1; mad.wide.u32 %y, %b, 512, %y; st.u32 [%y], %r0;"
        device.launch(device.load(make_ptx(body))("k"), 4, 128, x, y)
        return device.download(y, (4, 4, 32), "i").min(2) // 32

    orders = np.array([get_order(seed) for seed in (1, 1, 2, 3, 4)])
    assert (orders[0] == orders[1]).all() and sorted(orders[0].flat) == list(range(16))
    assert len({*orders[:, 0, 0] // 4}) > 1 and len({*orders[:, 0, 0] % 4}) > 1
