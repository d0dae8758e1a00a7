"""Writes the fixtures of quantized safetensors: every type for riffle-formats, tiny models for riffle-model.

MLX quantizes and decodes its own types, and mlx-lm loads and runs its own checkpoints, in F32. NVFP4 and FP8
are packed by compressed-tensors and torch, and run by transformers after those have unpacked them.
Needs `pip install torch transformers safetensors gguf numpy "mlx[cpu]" mlx-lm mlx-vlm compressed-tensors`.
"""

import importlib
import itertools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import mlx.core as mx
import mlx.nn as nn
import mlx_lm.utils
import model_fixtures
import numpy as np
import torch
from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8, unpack_fp4_from_uint8
from mlx.utils import tree_flatten
from mlx_vlm.models.qwen3_5 import VisionConfig, VisionModel
from model_fixtures import MOE, OUT, QWEN, TOKENS, Case, Weights, finish
from safetensors.torch import save_file
from torch import Tensor

TYPES = OUT.parent.parent.parent / "formats/tests/fixtures/safetensors"
FLOATS = {"F16": mx.float16, "BF16": mx.bfloat16, "F32": mx.float32}
SMALL_FLOATS = {"MXFP4_PAIRS": "mxfp4", "NVFP4_PAIRS": "nvfp4", "MXFP8": "mxfp8"}
WIDE = {"hidden_size": 128, "head_dim": 32, "linear_num_value_heads": 4, "linear_value_head_dim": 32}
SPARSE = Case("qwen35moe", MOE | WIDE | {"hidden_size": 64, "moe_intermediate_size": 32})
Recipe = Callable[[str], dict[str, Any]]


def fresh(folder: Path, config: dict[str, Any]) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    return folder


def nvfp4(weight: Tensor, is_modelopt: bool) -> tuple[Weights, Tensor]:
    """The tensors that stand for a matrix, and their value."""
    overall = weight.abs().max() / (6 * 448)
    groups = weight.unflatten(-1, (-1, 16))
    scales = (groups.abs().amax(-1) / 6 / overall).to(torch.float8_e4m3fn)
    steps = scales.float()[..., None] * overall
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    nearest = levels[((groups / steps).abs()[..., None] - levels).abs().argmin(-1)] * groups.sign()
    packed = pack_fp4_to_uint8(nearest.flatten(-2))
    value = (unpack_fp4_from_uint8(packed, *weight.shape, torch.float32).view(groups.shape) * steps).flatten(
        -2
    )
    if is_modelopt:
        return {
            "weight": packed,
            "weight_scale": scales,
            "weight_scale_2": overall,
            "input_scale": overall + 1,
        }, value
    return {"weight_packed": packed, "weight_scale": scales, "weight_global_scale": 1 / overall[None]}, value


def fp8(weight: Tensor, is_per_row: bool) -> tuple[Weights, Tensor]:
    scale = (weight.abs().amax(-1, keepdim=True) if is_per_row else weight.abs().max()) / 448
    codes = (weight / scale).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": scale}, codes.float() * scale


def smoothed(weight: Tensor) -> tuple[Weights, Tensor]:
    smoothing = torch.empty(weight.shape[1]).uniform_(0.5, 2)
    stored, value = nvfp4(weight / smoothing, True)
    return stored | {"pre_quant_scale": smoothing}, value * smoothing


def write_types() -> None:
    fresh(TYPES, {})
    weight = mx.random.normal((2, 256))
    tensors: dict[str, Any] = {}
    for bits, group, (kind, dtype) in itertools.product([2, 3, 4, 5, 6, 8], [32, 64, 128], FLOATS.items()):
        name = f"MLX{bits}_G{group}_{kind}"
        codes, scales, biases = mx.quantize(weight.astype(dtype), group, bits)
        decoded = mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), group, bits)
        tensors |= {f"{name}.weight": codes, f"{name}.scales": scales, f"{name}.biases": biases}
        tensors[f"{name}.decoded"] = decoded
    for name, mode in SMALL_FLOATS.items():
        codes, scales = mx.quantize(weight, mode=mode)
        tensors |= {f"{name}.weight": codes, f"{name}.scales": scales}
        tensors[f"{name}.decoded"] = mx.dequantize(codes, scales, mode=mode, dtype=mx.float32)
    mx.save_safetensors(str(TYPES / "mlx.safetensors"), tensors)

    values = torch.randn(3, 64)
    every_code = torch.arange(256).to(torch.uint8).view(torch.float8_e4m3fn)
    finite = every_code[~every_code.float().isnan()][None]
    cases = {
        "modelopt": nvfp4(values, True),
        "compressed": nvfp4(values, False),
        "smoothed": smoothed(values),
        "fp8_rows": fp8(values, True),
        "fp8_whole": fp8(values, False),
        "F8_E4M3": ({"weight": finite}, finite.float()),
    }
    scaled = {
        f"{name}.{part}": tensor
        for name, (stored, value) in cases.items()
        for part, tensor in (stored | {"decoded": value}).items()
    }
    save_file(scaled, TYPES / "scaled.safetensors")
    files = {"mlx": "mlx.safetensors", "scaled": "scaled.safetensors"}
    (TYPES / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}) + "\n")


def write_scaled_model() -> None:
    model, tensors = model_fixtures.build(SPARSE), {}
    recipes: dict[str, Callable[[Tensor], tuple[Weights, Tensor]]] = {
        ".experts.": lambda weight: nvfp4(weight, True),
        ".shared_expert.": lambda weight: nvfp4(weight, False),
        "in_proj_qkv": smoothed,
        "_proj.weight": lambda weight: fp8(weight, True),
        "lm_head": lambda weight: fp8(weight, False),
    }
    # These are views of the parameters, so the model comes to hold the rounded values.
    for name, weight in model_fixtures.one_tensor_each(model_fixtures.checkpoint_weights(model, SPARSE)):
        recipe = next((recipe for part, recipe in recipes.items() if part in name), None)
        if recipe is None:
            tensors[name] = weight.bfloat16()
            continue
        stored, value = recipe(weight)
        tensors |= {name.removesuffix("weight") + part: tensor for part, tensor in stored.items()}
        weight.copy_(value)
    config = json.loads(model.config.to_json_string())
    folder = fresh(OUT / "nvfp4-moe", config | {"quantization_config": {"quant_method": "modelopt"}})
    save_file(tensors, folder / "model.safetensors")
    model_fixtures.write_expected(folder / "expected.gguf", model, SPARSE)


def in_mlx(case: Case) -> tuple[Any, dict[str, Any]]:
    """A seeded model of transformers, converted by mlx-lm."""
    source = model_fixtures.build(case)
    text = json.loads(source.config.to_json_string()) | {"full_attention_interval": 2}
    config = {"model_type": text["model_type"].removesuffix("_text"), "text_config": text}
    family = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    model = family.Model(family.ModelArgs.from_dict(json.loads(json.dumps(config))))
    weights = {name: mx.array(weight.numpy()) for name, weight in source.named_parameters()}
    model.load_weights(list(model.sanitize(weights).items()))
    model.set_dtype(mx.bfloat16)
    return model, config


def write_mlx(name: str, config: dict[str, Any], tensors: dict[str, Any]) -> None:
    folder = fresh(OUT / name, config)
    mx.save_safetensors(str(folder / "model.safetensors"), tensors, {"format": "mlx"})
    model, _ = mlx_lm.utils.load_model(folder)
    model.set_dtype(mx.float32)
    tokens = mx.random.randint(0, config["text_config"]["vocab_size"], (1, TOKENS))
    writer = gguf.GGUFWriter(folder / "expected.gguf", "expected")
    writer.add_string("mlx-lm", mlx_lm.__version__)
    writer.add_array("tokens", tokens[0].tolist())
    writer.add_array("positions", np.arange(TOKENS).repeat(3).tolist())
    writer.add_tensor("logits", np.array(model(tokens)[0]))
    finish(writer)


def write_quantized(name: str, case: Case, recipe: Recipe) -> None:
    model, config = in_mlx(case)
    config["quantization"] = {"group_size": 64, "bits": 4}

    def choose(path: str, module: Any) -> Any:
        return hasattr(module, "to_quantized") and config["quantization"].setdefault(path, recipe(path))

    nn.quantize(model, class_predicate=choose)
    write_mlx(name, config, dict(tree_flatten(model.parameters())))


def write_prism_pack() -> None:
    """Only `down_proj` is wide enough for the smallest block that a pack may have."""
    model, config = in_mlx(Case("qwen35", QWEN | WIDE | {"intermediate_size": 512}))
    tensors, modules = dict(tree_flatten(model.parameters())), []
    for path, module in model.language_model.named_modules():
        if isinstance(module, nn.Linear):
            stem, block = f"language_model.{path}", 512 if path.endswith("down_proj") else 0
            parts = mx.quantize(module.weight.astype(mx.float16), 128, 2)
            tensors |= {
                f"{stem}.{end}": part for end, part in zip(["weight", "scales", "biases"], parts, strict=True)
            }
            if block:
                tensors[f"{stem}.signs"] = mx.sign(mx.random.normal((block,)))
            modules.append({"path": path, "block": block, "embedding": False, "dtype": "float16"})
    config |= {
        "model_type": "prism_hadamard_qwen35",
        "schema_version": 2,
        "tensor_namespace": "mlx-vlm-qwen3_5",
    }
    config |= {"quantization": {"bits": 2, "group_size": 128, "mode": "affine"}, "modules": modules}
    write_mlx("mlx-prism", config, tensors)


def write_tower() -> None:
    """The tower of the `vision` fixture, as mlx-vlm converts it."""
    config = json.loads((OUT / "vision/config.json").read_text())
    weights = mx.load(str(OUT / "vision/model.safetensors"))
    own = {
        name.replace("model.visual", "vision_tower"): weight
        for name, weight in weights.items()
        if ".visual." in name
    }
    tower = VisionModel(VisionConfig.from_dict(config["vision_config"] | {"model_type": "qwen3_5"}))
    mx.save_safetensors(str(fresh(OUT / "mlx-vision", config) / "model.safetensors"), tower.sanitize(own))


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    mx.random.seed(0)
    write_types()
    write_scaled_model()
    mixed = itertools.cycle(zip([4, 8, 3, 5, 2, 6, 4], itertools.cycle([64, 32, 128])))
    write_quantized(
        "mlx-mixed",
        Case("qwen35", QWEN | WIDE | {"intermediate_size": 128}, tied=True),
        lambda _: dict(zip(["bits", "group_size"], next(mixed), strict=True)),
    )
    modes = {
        "switch_mlp": (4, 32, "mxfp4"),
        "self_attn": (4, 16, "nvfp4"),
        "shared_expert.": (8, 32, "mxfp8"),
    }
    modes |= {"gate": (8, 64, "affine"), "": (4, 64, "affine")}
    write_quantized(
        "mlx-moe",
        SPARSE,
        lambda path: next(
            dict(zip(["bits", "group_size", "mode"], mode, strict=True))
            for part, mode in modes.items()
            if part in path
        ),
    )
    write_prism_pack()
    write_tower()


if __name__ == "__main__":
    main()
