"""Writes the block-type fixture of riffle-formats: random blocks, and what the `gguf` package makes of them.

    python scripts/block_fixtures.py path/to/libggml-base.so

Q1_0 is decoded by that library. Nothing that is published as a package knows Q2_0, PQ2_0 or PTQ1_0, so
theirs are made the other way: known weights, encoded as the formats are described.
Needs `pip install gguf numpy`.
"""

import ctypes
import sys
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

OUT = Path(__file__).parent.parent / "crates/formats/tests/fixtures/blocks.gguf"
TYPES = (
    "F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S "
    "IQ3_XXS IQ3_S IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4 NVFP4"
)
WEIGHTS = 2048


def finite_blocks(rng: np.random.Generator, kind: Type) -> NDArray[np.uint8]:
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = WEIGHTS // weights
    blocks = rng.integers(0, 256, (4 * count, size), dtype=np.uint8)
    if kind == Type.MXFP4:
        blocks[:3, 0] = 0, 1, 2  # around the subnormal scales
    if kind == Type.NVFP4:
        blocks[0, :4] = 0, 1, 0x7F, 0xFF
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)
    return blocks[finite][:count].reshape(2, -1)


def scales(rng: np.random.Generator, count: int) -> NDArray[np.float16]:
    return rng.normal(size=(count, 1)).astype(np.float16)


def q1_0(rng: np.random.Generator, library: str) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    blocks = np.hstack([scales(rng, 4).view(np.uint8), rng.integers(0, 256, (4, 16), dtype=np.uint8)])
    weights = np.zeros(4 * 128, np.float32)
    ctypes.CDLL(library).dequantize_row_q1_0(blocks.ctypes, weights.ctypes, ctypes.c_int64(weights.size))
    return blocks, weights


def two_bits(rng: np.random.Generator, size: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    steps, codes = scales(rng, 4), rng.integers(0, 4, (4, size))
    packed = (codes.reshape(4, -1, 4) @ 4 ** np.arange(4)).astype(np.uint8)
    return np.hstack([steps.view(np.uint8), packed]), (steps * (codes - 1)).astype(np.float32)


def ptq1_0(rng: np.random.Generator) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    steps, trits = scales(rng, 4), rng.integers(0, 3, (4, 128))
    runs = [
        trits[:, :80].reshape(4, 5, 16),
        trits[:, 80:120].reshape(4, 5, 8),
        trits[:, 120:].reshape(4, 4, 2),
    ]
    numbers = np.hstack([3 ** np.arange(4, 4 - run.shape[1], -1) @ run for run in runs])
    packed = np.ceil(256 * numbers / 243).astype(np.uint8)
    return np.hstack([packed, steps.view(np.uint8)]), (steps * (trits - 1)).astype(np.float32)


def main() -> None:
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(OUT, "blocks")
    for name in TYPES.split():
        blocks = finite_blocks(rng, Type[name])
        writer.add_tensor(name, blocks, raw_dtype=Type[name])
        writer.add_tensor(f"{name}.decoded", gguf.dequantize(blocks, Type[name]))
    floats = rng.normal(size=(3, 96)).astype(np.float32)
    floats[1, :32] = 0
    floats[2, :32] = np.arange(-16, 16) / 2  # ties
    floats[2, 32:34] = 5, -5  # two peaks
    writer.add_tensor("floats", floats)
    for kind in (Type.Q8_0, Type.Q4_0, Type.F16, Type.BF16):
        writer.add_tensor(f"floats.{kind.name}", gguf.quantize(floats, kind), raw_dtype=kind)
    others = {
        "Q1_0": q1_0(rng, sys.argv[1]),
        "Q2_0": two_bits(rng, 64),
        "PQ2_0": two_bits(rng, 128),
        "PTQ1_0": ptq1_0(rng),
    }
    # The writer does not know their ids, so the blocks go in as keys.
    for name, (blocks, weights) in others.items():
        writer.add_array(name, blocks.flatten().tolist())
        writer.add_tensor(f"{name}.decoded", weights.reshape(2, -1))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
