"""Assembles the committed PTX for real NVIDIA GPUs, and checks the machine code. It needs no GPU.

No kernel may spill. Products and attention must have matrix instructions and 16-byte loads, and the loop
of the eight-row Q4_K product has a budget of instructions.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ptx import read_archive
from tools import NVIDIA, on_every_core, run

# Each GPU, and the PTX that its driver is given.
GPUS = {75: 75, 86: 80, 89: 80, 90: 80, 120: 80}
ON_MATRICES = re.compile(r"narrow_|tiles_|attend_(?!f32)")
BUDGETED, MOST_INSTRUCTIONS = "narrow_x8_q4_k", 4
# In one turn of a product's loop, a lane has a quarter of 256 weights in each of two rows.
LANE_WEIGHTS = 128


@dataclass
class Assembled:
    entry: str
    registers: int
    stack_bytes: int
    # Only for the kernels on matrices.
    listing: str


def assemble(entry: str, ptx: str, gpu: int) -> Assembled:
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        report = run(NVIDIA / "cuda_nvcc/bin/ptxas", "--verbose", f"-arch=sm_{gpu}", source, "-o", binary)
        listing = run(NVIDIA / "cu13/bin/nvdisasm", "-c", "-ndf", binary) if ON_MATRICES.match(entry) else ""
    # Spills are part of the stack frame, and so are arrays that did not stay in registers.
    registers, stack = (re.findall(it, report)[0] for it in (r"Used (\d+) reg", r"(\d+) bytes stack frame"))
    return Assembled(entry, int(registers), int(stack), listing)


def instructions_a_weight(listing: str) -> float:
    """In the shortest loop that has every matrix instruction."""
    lines = [line for line in listing.splitlines() if re.match(r"\.L_x_\d+:|\s+/\*[0-9a-f]+\*/", line)]
    branches = [(at, re.search(r"BRA.*`\((\.L_x_\d+)\)", line)) for at, line in enumerate(lines)]
    loops = [lines[lines.index(f"{branch[1]}:") : at + 1] for at, branch in branches if branch]
    whole = [loop for loop in loops if "".join(loop).count("HMMA") == listing.count("HMMA")]
    return min(sum(not line.startswith(".L") for line in loop) for loop in whole) / LANE_WEIGHTS


def faults_of(kernel: Assembled, gpu: int) -> Iterator[str]:
    if kernel.stack_bytes:
        yield f"has {kernel.stack_bytes} bytes of spills or stack"
    if not ON_MATRICES.match(kernel.entry):
        return
    if (wanted := "HMMA.1688.F32" if gpu == 75 else "HMMA.16816.F32") not in kernel.listing:
        yield f"has no {wanted}"
    if not re.search(r"LDG\.E\S*\.128", kernel.listing):
        yield "has no 16-byte load"
    if kernel.entry == BUDGETED and (count := instructions_a_weight(kernel.listing)) > MOST_INSTRUCTIONS:
        yield f"takes {count:.2f} instructions a weight"


def check(gpu: int, modules: dict[str, str], is_verbose: bool) -> list[str]:
    kernels = {it.entry: it for it in on_every_core(lambda it: assemble(it, modules[it], gpu), modules)}
    budgeted, most = kernels[BUDGETED], max(kernel.registers for kernel in kernels.values())
    count = instructions_a_weight(budgeted.listing)
    print(f"sm_{gpu}: {len(kernels)} kernels, up to {most} registers;", end=" ")
    print(f"{BUDGETED} has {budgeted.registers}, and takes {count:.2f} instructions a weight", flush=True)
    for kernel in kernels.values() if is_verbose else ():
        is_product = kernel.entry.startswith(("narrow_", "tiles_"))
        loop = f"{instructions_a_weight(kernel.listing):6.2f} instructions a weight" if is_product else ""
        print(f"  {kernel.entry:32}{kernel.registers:4} registers {loop}")
    return [f"{it.entry} on sm_{gpu} {fault}" for it in kernels.values() for fault in faults_of(it, gpu)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpus", nargs="*", type=int, default=list(GPUS), help="as in sm_86")
    parser.add_argument("--verbose", action="store_true", help="list every kernel")
    args = parser.parse_args()
    if faults := [fault for gpu in args.gpus for fault in check(gpu, read_archive(GPUS[gpu]), args.verbose)]:
        sys.exit("\n".join(f"FAILED: {fault}" for fault in faults))


if __name__ == "__main__":
    main()
