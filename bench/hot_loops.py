"""Finds where a bundle for AArch64 spends its instructions, and asks llvm-mca how fast they run.

qemu logs each block of code that it runs. llvm-mca then times each block as if it ran in a loop of
its own, with all its data in L1.
"""

import dataclasses
import itertools
import json
import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.bundle_runner import CommandError, Machine, Program

TARGET = "--target=aarch64-linux-gnu"
PRODUCT = re.compile(r"(sdot|smmla|bfdot|smull2?|smlal2?|mla|fmla) v")
BRANCH = re.compile(r"(b|b\.\w+|bl|blr|br|ret|cbn?z|tbn?z)( |$)")
STACK = re.compile(r"\[(sp|fp)\b")
# An operand that is an address, as the disassembler prints it.
ADDRESS = re.compile(r"0x([0-9a-f]+) <.*>")
# qemu ends a block at the end of a page, as well as at a branch.
PAGE_BYTES = 4096
# A loop is hot if it runs this share of the model's multiplying instructions.
HOT_SHARE = 0.002
# Blocks with less than this share of the instructions count as one cycle for each of them.
TIMED_SHARE = 1e-4
# llvm-mca runs about this many instructions of a loop of sums, so that filling its pipeline hardly
# shows, and fewer of any other block.
LOOP_INSTRUCTIONS, OTHER_INSTRUCTIONS = 8192, 1024


@dataclasses.dataclass
class Block:
    """Instructions that run from the first to the last."""

    function: str
    code: list[str]
    is_loop: bool
    runs: int = 0
    cycles: float = 0
    # What its multiplying instructions alone would take, at their peak rate.
    least_cycles: float = 0

    @property
    def products(self) -> list[str]:
        return [match[1] for line in self.code if (match := PRODUCT.match(line))]

    @property
    def spills(self) -> int:
        return sum(bool(STACK.search(line)) for line in self.code)

    @property
    def sums(self) -> bool:
        """Whether it is a loop that adds up products, and leaves the results to later code."""
        stores = [line for line in self.code if line.startswith("st") and not STACK.search(line)]
        return self.is_loop and bool(self.products) and not stores

    @property
    def rate(self) -> float:
        return self.least_cycles / self.cycles


def get_machine(cpu: str, *flags: str) -> Machine:
    return Machine((TARGET, f"--cpu={cpu}", *flags), (TARGET,), ("qemu-aarch64", "-cpu", "max"))


def read_blocks(executable: Path) -> dict[int, Block]:
    """The blocks of the bundle's functions, by their addresses."""
    command = ["llvm-objdump-22", "-d", "--no-show-raw-insn", str(executable)]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    blocks = {}
    for name, body in re.findall(r"^\w+ <(model_\S+)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        if re.search(r"\t(add|mov)\tx29, sp", body):
            body = body.replace("[x29", "[fp")
        code = {
            int(address, 16): " ".join(text.split("//")[0].split())
            for address, text in re.findall(r"^ *(\w+): +\t(.+)", body, re.MULTILINE)
        }
        branches = {at for at, line in code.items() if BRANCH.match(line)}
        targets = {at: int(found[1], 16) for at in branches if (found := ADDRESS.search(code[at]))}
        starts = {min(code), *targets.values(), *(at + 4 for at in branches)} & code.keys()
        for start, end in itertools.pairwise([*sorted(starts), max(code) + 4]):
            lines = [ADDRESS.sub(".", code[at]) for at in range(start, end, 4)]
            blocks[start] = Block(name, lines, is_loop=targets.get(end - 4) == start)
    return blocks


def count_runs(program: Program, blocks: dict[int, Block]) -> None:
    """Runs the model once, on inputs of zeros."""
    table = json.loads((program.folder / "model.json").read_text())
    feeds = {port["name"]: np.zeros(port["size"], np.uint8) for port in table["inputs"]}
    command = program.prepare({}, feeds, [port["size"] for port in table["outputs"]])
    logging = ["-d", "exec,nochain", "-dfilter", f"{min(blocks):#x}..{max(blocks):#x}"]
    with subprocess.Popen(
        [*program.machine.emulator, *logging, *command], stderr=subprocess.PIPE
    ) as qemu:
        assert qemu.stderr
        # The runner announces each of its runs, and one is enough.
        lines = Counter(itertools.takewhile(b"running with the thread pool\n".__ne__, qemu.stderr))
        has_ended = not qemu.stderr.read(1)
        qemu.kill()
    if has_ended:
        raise CommandError(b"".join(line for line in lines if line[:5] != b"Trace").decode())
    for line, count in lines.items():
        at = int(line.split(b"/")[1], 16) if line.startswith(b"Trace") else 0
        # qemu's blocks go on past the places that other branches lead to.
        while block := blocks.get(at):
            block.runs += count
            end = at + 4 * len(block.code)
            is_last = BRANCH.match(block.code[-1]) or end // PAGE_BYTES != at // PAGE_BYTES
            at = 0 if is_last else end


def time_blocks(blocks: Sequence[Block], cpu: str, iterations: int) -> None:
    """Sets the cycles of one run of each."""
    # llvm-mca would charge a call with a hundred cycles.
    texts = ["\n".join(re.sub(r"^blr? .*", "nop", line) for line in b.code) for b in blocks]
    distinct = list(dict.fromkeys(texts))
    source = "".join(f"# LLVM-MCA-BEGIN\n{text}\n# LLVM-MCA-END\n" for text in distinct)
    command = ["llvm-mca-22", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={iterations}"]
    command += ["-json", "-resource-pressure=false"]
    report = subprocess.run(command, input=source, capture_output=True, text=True, check=True)
    regions = dict(zip(distinct, json.loads(report.stdout)["CodeRegions"], strict=True))
    for block, text in zip(blocks, texts, strict=True):
        block.cycles = regions[text]["SummaryView"]["TotalCycles"] / iterations
        facts = zip(
            block.code, regions[text]["InstructionInfoView"]["InstructionList"], strict=True
        )
        block.least_cycles = sum(fact["RThroughput"] for line, fact in facts if PRODUCT.match(line))


@dataclasses.dataclass(frozen=True)
class Profile:
    """One run of a model."""

    blocks: list[Block]
    hot_loops: list[Block]

    @property
    def instructions(self) -> int:
        return sum(block.runs * len(block.code) for block in self.blocks)


def count_products(blocks: Sequence[Block]) -> int:
    return sum(block.runs * len(block.products) for block in blocks)


def count_cycles(blocks: Sequence[Block]) -> float:
    return sum(block.runs * block.cycles for block in blocks)


def get_rate(blocks: Sequence[Block]) -> float:
    """The share of their time that their multiplying instructions would take at the peak rate."""
    return sum(block.runs * block.least_cycles for block in blocks) / count_cycles(blocks)


def measure(program: Program, cpu: str) -> Profile:
    found = read_blocks(program.folder / "runner")
    count_runs(program, found)
    blocks = [block for block in found.values() if block.runs]
    least = HOT_SHARE * count_products(blocks)
    profile = Profile(blocks, [b for b in blocks if b.sums and count_products([b]) >= least])
    groups: dict[int, list[Block]] = {}
    least = TIMED_SHARE * profile.instructions
    for block in blocks:
        block.cycles = len(block.code)
        if block.runs * len(block.code) >= least:
            length = 1 << len(block.code).bit_length()
            wanted = LOOP_INSTRUCTIONS if block.sums else OTHER_INSTRUCTIONS
            groups.setdefault(min(max(wanted // length, 4), 128), []).append(block)
    for iterations, group in groups.items():
        time_blocks(group, cpu, iterations)
    return profile
