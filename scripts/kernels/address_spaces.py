"""Checks the address spaces of the MSL kernels with Clang's C++ for OpenCL, which has the same four.

It is not Apple's compiler. It accepts a pointer that has no space, which Metal refuses, so those are looked
for in the text.
"""

import argparse
import re
import sys
from pathlib import Path

from tools import GPU_CRATE, on_every_core, run

SPACES = {"device": "__global", "threadgroup": "__local", "thread": "__private", "constant": "__private"}
CLANG = [
    *("clang", "-x", "clcpp", "-cl-std=clc++2021", "-cl-no-stdinc", "-fsyntax-only", "-w", "--target=spir64"),
    *(f"-D{name}={space}" for name, space in SPACES.items()),
    f"-I{GPU_CRATE}/emulator/opencl",
]
# A type and then `*` or `&`, as the formatter writes them.
POINTER = re.compile(r"(\w+ )?(const )?\b[A-Za-z_]\w*(\*|&| \(\*)[ )\w]")
HAS_SPACE = re.compile(r"(DEVICE|SHARED|PRIVATE|device|threadgroup|thread|constant) ")


def without_a_space(source: Path) -> set[str]:
    lines = [line.split("//")[0].replace("metal::", "") for line in source.read_text().splitlines()]
    return {line.strip() for line in lines for it in POINTER.finditer(line) if not HAS_SPACE.match(it[0])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, help="the folder of the MSL sources")
    sources = sorted(parser.parse_args().sources.iterdir())
    if bare := {line for source in sources for line in without_a_space(source)}:
        sys.exit("\n".join(f"FAILED: no address space in: {line}" for line in sorted(bare)))
    # OpenCL has no tensors.
    checked = [source for source in sources if "<metal_tensor>" not in source.read_text()]
    on_every_core(lambda source: run(*CLANG, source), checked)
    print(f"The address spaces of {len(checked)} MSL kernels agree")


if __name__ == "__main__":
    main()
