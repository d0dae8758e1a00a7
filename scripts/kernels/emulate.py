"""Builds the emulator, the stand-in for NVIDIA's driver, and a library for each native kernel.

In the output, `cuda` and `metal` have every kernel. `turing` has some in their form for sm_75, and `racy` has
some with a barrier removed; each goes before `cuda` in RIFFLE_TEST_KERNELS.
"""

import argparse
import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from tools import GPU_CRATE, on_every_core, run

EMULATOR = GPU_CRATE / "emulator"
COMPILER = [
    "g++",
    "-std=c++20",
    "-shared",
    "-fPIC",
    "-march=x86-64-v3",
    "-ffp-contract=off",
    "-Wall",
    "-Werror",
]
# A misaligned load, an index beyond an array and a shift beyond a word all trap.
FOR_KERNELS = [
    *("-O1", "-fvisibility=hidden", "-fno-strict-aliasing", f"-I{EMULATOR}/metal"),
    *("-Wno-attributes", "-Wno-unknown-pragmas", "-Wno-maybe-uninitialized"),
    *("-fsanitize=alignment,bounds,shift,integer-divide-by-zero", "-fsanitize-undefined-trap-on-error"),
]
ON_TURING = re.compile(r".*_q4_k|attend_int8_128.*|delta_advance")
# Each kernel's text, and what it becomes without one of its barriers.
RACES = {
    "tiles_x64_q4_k": ("finish_copies();\n    barrier();", "finish_copies();"),
    "attend_int8_128_x48": ("    barrier();\n    uint column", "    uint column"),
    "delta_advance": ("finish_copies();\n        barrier();", "finish_copies();"),
}


class Library(NamedTuple):
    path: Path
    text: str
    flags: list[str]


def build(library: Library, runtime: Path, emulator_digest: str) -> None:
    """The text that it was built from stays beside it, so that it is not built again."""
    source, text = library.path.with_suffix(".source"), f"// {emulator_digest}\n{library.text}"
    if library.path.exists() and source.read_text() == text:
        return
    library.path.parent.mkdir(exist_ok=True)
    library.path.unlink(missing_ok=True)
    source.write_text(text)
    flags = [*FOR_KERNELS, *library.flags, f'-DSOURCE="{source}"']
    run(*COMPILER, *flags, EMULATOR / "kernel.cpp", runtime, "-o", library.path)


def libraries(sources: Path, out: Path) -> list[Library]:
    cuda = {source.stem: source.read_text() for source in (sources / "cuda").iterdir()}
    metal = {source.stem: source.read_text() for source in (sources / "metal").iterdir()}
    if intact := [name for name, (barrier, _) in RACES.items() if barrier not in cuda[name]]:
        raise SystemExit(f"FAILED: the barrier to remove is not in {intact}")
    ampere, turing = ["-D__CUDA_ARCH__=800"], ["-D__CUDA_ARCH__=750"]
    folders = [
        ("cuda", cuda, ampere),
        ("metal", metal, []),
        ("turing", {name: text for name, text in cuda.items() if ON_TURING.fullmatch(name)}, turing),
        ("racy", {name: cuda[name].replace(*race) for name, race in RACES.items()}, ampere),
    ]
    return [
        Library(out / folder / f"{name}.so", text, flags)
        for folder, texts, flags in folders
        for name, text in texts.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, help="the folder that has `cuda` and `metal`")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    out = args.out.resolve()
    (out / "driver").mkdir(parents=True, exist_ok=True)
    shared = [("fibres.cpp", out / "fibres.so", "-O3"), ("driver.cpp", out / "driver/libcuda.so", "-O1")]
    on_every_core(lambda it: run(*COMPILER, it[2], EMULATOR / it[0], "-o", it[1]), shared)
    files = [
        Path(__file__),
        *sorted(it for it in EMULATOR.rglob("*") if it.is_file() and it.name != "driver.cpp"),
    ]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    on_every_core(lambda it: build(it, out / "fibres.so", digest), libraries(args.sources, out))


if __name__ == "__main__":
    main()
