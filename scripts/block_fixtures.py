"""Writes the block-type fixture of riffle-formats: random blocks, and what the `gguf` package makes of them.

Needs `pip install gguf numpy`.
"""

from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

OUT = Path(__file__).parent.parent / "crates/formats/tests/fixtures/blocks.gguf"
TYPES = (
    "F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S "
    "IQ3_XXS IQ3_S IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4"
)
WEIGHTS = 2048


def finite_blocks(rng: np.random.Generator, kind: Type) -> NDArray[np.uint8]:
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = WEIGHTS // weights
    blocks = rng.integers(0, 256, (4 * count, size), dtype=np.uint8)
    if kind == Type.MXFP4:
        blocks[:3, 0] = 0, 1, 2  # around the subnormal scales
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)
    return blocks[finite][:count].reshape(2, -1)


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
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
