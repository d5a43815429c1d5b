"""The CPUs that bundles are compiled for, and the machines that run them."""

from pathlib import Path

from bench.bundle_runner import Machine

AVX2 = ("--cpu", "x86-64-v3")
HAS_AVX2 = "avx2" in Path("/proc/cpuinfo").read_text().split()
# qemu 7.2 faults on the masked-off lanes of a load, so there the guards stop only writes.
HASWELL = Machine(AVX2, ("-DGUARD_ACCESS=PROT_READ",), ("qemu-x86_64", "-cpu", "Haswell"))
AARCH64, RISCV64 = ("--target=aarch64-linux-gnu",), ("--target=riscv64-linux-gnu",)
# Each target is compiled for once, and its code runs on all of these machines.
TARGETS = {
    "native": [Machine()],
    "avx2": [HASWELL, Machine(AVX2)] if HAS_AVX2 else [HASWELL],
    "sse2": [Machine(("--cpu", "x86-64"), (), ("qemu-x86_64", "-cpu", "Opteron_G1"))],
    "neon": [Machine(AARCH64, AARCH64, ("qemu-aarch64", "-cpu", "cortex-a53"))],
    # The path for targets with no vector unit.
    "scalar": [Machine(RISCV64, RISCV64, ("qemu-riscv64",))],
}
