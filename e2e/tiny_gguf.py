"""Writes the tiny chat model as a GGUF file, which is all that llama-server reads."""

import json
import math
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tiny_model import MODEL

FOLDER = Path(MODEL)
NAMES = {
    "lm_head": "output",
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "post_attention_norm",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{x}_proj": f"attn_{x}" for x in "qkv"},
    **{f"self_attn.{x}_norm": f"attn_{x}_norm" for x in "qk"},
    **{f"mlp.{x}_proj": f"ffn_{x}" for x in ("gate", "up", "down")},
}
NAMES = {f"{theirs}.weight": f"{ours}.weight" for theirs, ours in NAMES.items()}
NAMES |= {"linear_attn.A_log": "ssm_a", "linear_attn.dt_bias": "ssm_dt.bias"}
GEOMETRY = {
    "block_count": 4,
    "context_length": 4096,
    "embedding_length": 64,
    "feed_forward_length": 128,
    "full_attention_interval": 2,
    "attention.head_count": 2,
    "attention.head_count_kv": 1,
    "attention.key_length": 32,
    "attention.value_length": 32,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "rope.freq_base": 10000.0,
    "rope.dimension_count": 8,
    "rope.dimension_sections": [2, 1, 1, 0],
    "ssm.conv_kernel": 4,
    "ssm.state_size": 16,
    "ssm.group_count": 2,
    "ssm.time_step_rank": 4,
    "ssm.inner_size": 64,
}
NORMAL, CONTROL, USER_DEFINED = 1, 3, 4
ALIGNMENT = 32


def tiled(values: list[float]) -> list[float]:
    """The checkpoint keeps the four value heads by key head; GGUF alternates them."""
    size = len(values) // 4
    return [value for head in (0, 2, 1, 3) for value in values[head * size : (head + 1) * size]]


def converted(name: str, values: list[float]) -> list[float]:
    match name.removesuffix(".weight"):
        case "attn_qkv" | "ssm_conv1d":
            return values[: len(values) // 2] + tiled(values[len(values) // 2 :])
        case "attn_gate" | "ssm_alpha" | "ssm_beta" | "ssm_dt.bias":
            return tiled(values)
        case "ssm_a":
            return [-math.exp(value) for value in tiled(values)]
        case "ssm_out":
            return [value for at in range(0, len(values), 64) for value in tiled(values[at : at + 64])]
        case stem if stem.endswith("norm") and stem != "ssm_norm":
            return [value + 1 for value in values]
    return values


def tensors() -> Iterator[tuple[str, list[int], list[float]]]:
    raw = (FOLDER / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    for key, entry in json.loads(raw[8:start]).items():
        layer, part = re.findall(r"^(?:model\.)?(?:layers\.(\d+)\.)?(.+)", key)[0]
        if part in NAMES:
            first, end = (start + offset for offset in entry["data_offsets"])
            values = [struct.unpack("<f", b"\0\0" + raw[at : at + 2])[0] for at in range(first, end, 2)]
            shape = [size for size in reversed(entry["shape"]) if size > 1]
            yield (f"blk.{layer}." if layer else "") + NAMES[part], shape, converted(NAMES[part], values)


def metadata() -> dict:
    tokenizer = json.loads((FOLDER / "tokenizer.json").read_text())
    vocabulary, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
    words = sorted(vocabulary, key=vocabulary.get)
    # llama.cpp has no rule that keeps tags and snake_case whole, so they are matched before its rules.
    whole = re.compile(r"</?[a-z]+(=[a-z_]+)?>|[a-z]+_[a-z]+")
    kinds = [USER_DEFINED if whole.fullmatch(word) else NORMAL for word in words]
    return {
        "general.architecture": "qwen35",
        **{f"qwen35.{key}": value for key, value in GEOMETRY.items()},
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen35",
        "tokenizer.ggml.tokens": words + [token["content"] for token in added],
        "tokenizer.ggml.token_type": kinds
        + [CONTROL if token["special"] else USER_DEFINED for token in added],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in tokenizer["model"]["merges"]],
        "tokenizer.ggml.eos_token_id": json.loads((FOLDER / "config.json").read_text())["eos_token_id"],
        "tokenizer.chat_template": (FOLDER / "chat_template.jinja").read_text(),
    }


def encoded(value: Any, in_list: bool = False) -> tuple[int, bytes]:
    """A value's type in GGUF, and its bytes."""
    match value:
        case int():
            return 5 if in_list else 4, struct.pack("<i", value)
        case float():
            return 6, struct.pack("<f", value)
        case str():
            return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    kinds, items = zip(*(encoded(item, in_list=True) for item in value), strict=True)
    return 9, struct.pack("<IQ", kinds[0], len(items)) + b"".join(items)


def write(path: Path) -> None:
    keys, weights, data = metadata(), list(tensors()), b""
    head = b"GGUF" + struct.pack("<IQQ", 3, len(weights), len(keys))
    for key, value in keys.items():
        kind, content = encoded(value)
        head += encoded(key)[1] + struct.pack("<I", kind) + content
    for name, shape, values in weights:
        head += encoded(name)[1] + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(data))
        data += struct.pack(f"<{len(values)}f", *values) + bytes(-4 * len(values) % ALIGNMENT)
    path.write_bytes(head + bytes(-len(head) % ALIGNMENT) + data)
