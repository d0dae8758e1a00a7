"""Compiles the native kernels to the PTX that riffle embeds, or checks that the committed PTX is current.

Each module starts with a digest of its source and of the compiler's options, so only what has changed is
compiled again.
"""

import argparse
import ctypes
import hashlib
import sys
from functools import cache
from pathlib import Path

import brotli
from tools import GPU_CRATE, NVIDIA, on_every_core

# Turing lacks the larger matrix instruction and asynchronous copies. Every later GPU runs the second.
ARCHITECTURES = (75, 80)
MOST_BYTES = 4 << 20
# Only what is written as `fma` is fused, so that two kernels with the same arithmetic have the same bits.
OPTIONS = ["--std=c++17", "--fmad=false"]


def archive_path(architecture: int) -> Path:
    return GPU_CRATE / f"ptx/sm_{architecture}.br"


def read_archive(architecture: int) -> dict[str, str]:
    """Each kernel's module, by its entry point."""
    packed = archive_path(architecture).read_bytes()
    texts = brotli.decompress(packed).decode().split("\0")[:-1] if packed else []
    return dict(zip(texts[::2], texts[1::2], strict=True))


@cache
def nvrtc() -> ctypes.CDLL:
    folder = NVIDIA / "cuda_nvrtc/lib"
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.12.0"))
    return ctypes.CDLL(str(folder / "libnvrtc.so.12"))


def output_of(program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    nvrtc()[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc()[f"nvrtcGet{what}"](program, text)
    return text.value.decode()


def compile_source(source: Path, architecture: int) -> str:
    program, options = ctypes.c_void_p(), [it.encode() for it in [*OPTIONS, f"-arch=compute_{architecture}"]]
    nvrtc().nvrtcCreateProgram(
        ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None
    )
    if nvrtc().nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)):
        sys.exit(f"FAILED: {source} for sm_{architecture}:\n{output_of(program, 'ProgramLog')}")
    ptx = output_of(program, "PTX")
    nvrtc().nvrtcDestroyProgram(ctypes.byref(program))
    return stamp(source) + ptx


def stamp(source: Path) -> str:
    return f"// {hashlib.sha256(repr(OPTIONS).encode() + source.read_bytes()).hexdigest()}\n"


def update(architecture: int, sources: list[Path], only_check: bool) -> None:
    modules = read_archive(architecture)
    stale = [source for source in sources if not modules.get(source.stem, "").startswith(stamp(source))]
    if not stale and len(modules) == len(sources):
        return
    if only_check:
        names = ", ".join(source.stem for source in stale) or "kernels that are gone"
        sys.exit(f"FAILED: the PTX is not current for {names}; run `.ci/kernels regenerate`")
    compiled = on_every_core(lambda source: compile_source(source, architecture), stale)
    modules |= {source.stem: ptx for source, ptx in zip(stale, compiled, strict=True)}
    texts = "".join(f"{source.stem}\0{modules[source.stem]}\0" for source in sources)
    archive_path(architecture).write_bytes(brotli.compress(texts.encode(), quality=9, lgwin=24))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, help="the folder of the CUDA sources")
    parser.add_argument("--check", action="store_true", help="change nothing")
    args = parser.parse_args()
    sources = sorted(args.sources.glob("*.cu"))
    for architecture in ARCHITECTURES:
        update(architecture, sources, args.check)
    size = sum(archive_path(architecture).stat().st_size for architecture in ARCHITECTURES)
    print(f"The PTX of {len(sources)} kernels is current, and takes {size >> 10} KiB")
    if not sources or size > MOST_BYTES:
        sys.exit(f"FAILED: there must be kernels, in at most {MOST_BYTES >> 10} KiB")


if __name__ == "__main__":
    main()
