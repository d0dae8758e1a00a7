"""Writes the Gemma 4 fixtures of riffle-model: two tiny seeded models, an assistant for each, and what
transformers gives for them. Each folder holds a checkpoint, the same as `model.gguf`, and `expected.gguf`.

Needs `pip install torch transformers safetensors gguf numpy`.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import gguf
import model_fixtures
import numpy as np
import torch
import transformers
from model_fixtures import COMMON, OUT, Case, Weights, finish
from safetensors.torch import save_file

WINDOW, DEPTH = 12, 3
SLIDING, GLOBAL = "sliding_attention", "full_attention"
SHARED = COMMON | {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": WINDOW,
    "hidden_size_per_layer_input": 0,
    "vocab_size_per_layer_input": 0,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 50.0},
        GLOBAL: {"rope_type": "proportional", "rope_theta": 200.0, "partial_rotary_factor": 0.25},
    },
}
KEYS_ARE_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
EXPERTS = {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 32}
INPUTS = {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": COMMON["vocab_size"]}
BORROWING = {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
# The model's keys, and those in which its assistant differs. E2B's has fewer heads than the model too.
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "gemma4-moe": (KEYS_ARE_VALUES | EXPERTS | {"layer_types": [SLIDING, SLIDING, GLOBAL]}, KEYS_ARE_VALUES),
    "gemma4-small": (INPUTS | BORROWING | {"layer_types": [SLIDING, GLOBAL] * 3}, {"num_attention_heads": 2}),
}
# What the `gguf` package's table lacks.
GGUF_NAMES = {
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "pre_projection.weight": "nextn.pre_projection.weight",
    "post_projection.weight": "nextn.post_projection.weight",
}


def text_config(keys: dict[str, Any]) -> Any:
    keys = json.loads(json.dumps(SHARED | keys))
    return transformers.Gemma4TextConfig(num_hidden_layers=len(keys["layer_types"]), **keys)


def seeded(model: Any) -> Weights:
    weights = {name: weight for name, weight in model.state_dict().items() if name != "lm_head.weight"}
    for name, weight in weights.items():
        values = torch.randn(weight.shape) * weight.shape[-1] ** -0.5
        if weight.ndim == 1:
            # Scores are not divided by anything, so trained norms of queries are small too.
            values = torch.empty(weight.shape).uniform_(0.6, 1.4) * (0.3 if "q_norm" in name else 1)
        weight.copy_(values.bfloat16())
    return weights


def add_keys(writer: gguf.GGUFWriter, keys: dict[str, Any]) -> None:
    is_sliding = [kind == SLIDING for kind in keys["layer_types"]]
    count, borrowers = len(is_sliding), keys.get("num_kv_shared_layers", 0)
    kv_heads, width = keys["num_key_value_heads"], keys["intermediate_size"]
    writer.add_block_count(count)
    writer.add_context_length(keys["max_position_embeddings"])
    writer.add_embedding_length(keys["hidden_size"])
    widens = keys.get("use_double_wide_mlp")
    writer.add_feed_forward_length(
        [width] * (count - borrowers) + [2 * width] * borrowers if widens else width
    )
    writer.add_head_count(keys["num_attention_heads"])
    global_heads = keys.get("num_global_key_value_heads")
    writer.add_head_count_kv(
        [kv_heads if flag else global_heads for flag in is_sliding] if global_heads else kv_heads
    )
    writer.add_layer_norm_rms_eps(keys["rms_norm_eps"])
    writer.add_sliding_window(WINDOW)
    writer.add_sliding_window_pattern(is_sliding)
    writer.add_shared_kv_layers(borrowers)
    writer.add_embedding_length_per_layer_input(keys["hidden_size_per_layer_input"])
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(keys["global_head_dim"])
    for add in (writer.add_key_length_swa, writer.add_value_length_swa, writer.add_rope_dimension_count_swa):
        add(keys["head_dim"])
    writer.add_rope_freq_base(keys["rope_parameters"][GLOBAL]["rope_theta"])
    writer.add_rope_freq_base_swa(keys["rope_parameters"][SLIDING]["rope_theta"])
    if "final_logit_softcapping" in keys:
        writer.add_final_logit_softcapping(keys["final_logit_softcapping"])
    if "num_experts" in keys:
        writer.add_expert_count(keys["num_experts"])
        writer.add_expert_used_count(keys["top_k_experts"])
        writer.add_expert_feed_forward_length(keys["moe_intermediate_size"])


def write(folder: Path, model: Any, keys: dict[str, Any], architecture: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    weights = seeded(model)
    save_file({name: weight.bfloat16() for name, weight in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps(json.loads(model.config.to_json_string()), indent=1) + "\n"
    )

    writer = gguf.GGUFWriter(folder / "model.gguf", architecture)
    add_keys(writer, SHARED | keys)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GEMMA4, len(keys["layer_types"]))
    for name, weight in weights.items():
        own = next((own for end, own in GGUF_NAMES.items() if name.endswith(end)), None)
        if own and ".layers." in name:
            own = f"blk.{name.split('.')[2]}.{own}"
        own = own or names.get_name(name.removesuffix(".weight") + ".weight", try_suffixes=[".weight"])
        assert own, name
        kind = gguf.GGMLQuantizationType.BF16 if weight.ndim > 1 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(own, gguf.quantize(weight.numpy(), kind), raw_dtype=kind)
    writer.add_tensor("rope_freqs.weight", np.array([1] * 4 + [1e30] * 12, np.float32))
    finish(writer)


def write_drafts(path: Path, model: Any, assistant: Any) -> None:
    """A greedy proposal from each token but the first, as transformers' candidate generator makes it."""
    tokens = torch.randint(COMMON["vocab_size"], (1, 48))
    logits = torch.zeros(tokens.shape[1], DEPTH, COMMON["vocab_size"])
    for anchor in range(1, tokens.shape[1]):
        seen = model.model(input_ids=tokens[:, :anchor], return_shared_kv_states=True, use_cache=False)
        shared = dict(seen.shared_kv_states)
        # This much is what the target's cache hands over after a step of one token.
        shared[SLIDING] = tuple(part[:, :, -WINDOW:] for part in shared[SLIDING])
        token, state = tokens[:, anchor : anchor + 1], seen.last_hidden_state[:, -1:]
        for depth in range(DEPTH):
            joined = torch.cat([model.get_input_embeddings()(token), state], -1)
            out = assistant(
                inputs_embeds=joined, position_ids=torch.tensor([[anchor]]), shared_kv_states=shared
            )
            token, state, logits[anchor, depth] = (
                out.logits.argmax(-1),
                out.last_hidden_state,
                out.logits[0, 0],
            )
    writer = gguf.GGUFWriter(path, "expected")
    writer.add_string("transformers", transformers.__version__)
    writer.add_array("tokens", tokens[0].tolist())
    writer.add_array("positions", np.arange(tokens.shape[1]).repeat(3).tolist())
    writer.add_array("whole", list(range(logits.shape[-1])))
    writer.add_tensor("whole", logits.numpy())
    finish(writer)


def main() -> None:
    torch.set_grad_enabled(False)
    for seed, (name, (keys, own_keys)) in enumerate(CASES.items()):
        torch.manual_seed(seed)
        keys = keys | {"final_logit_softcapping": 3.0}
        model = transformers.Gemma4ForCausalLM(text_config(keys)).eval()
        write(OUT / name, model, keys, "gemma4")
        model_fixtures.write_expected(OUT / name / "expected.gguf", model, Case("gemma4", SHARED))

        keys = own_keys | {"hidden_size": 24, "layer_types": [SLIDING, GLOBAL], "num_kv_shared_layers": 2}
        config = transformers.Gemma4AssistantConfig(text_config=text_config(keys), backbone_hidden_size=32)
        assistant = transformers.Gemma4AssistantForCausalLM(config).eval()
        write(OUT / f"{name}-assistant", assistant, keys, "gemma4-assistant")
        write_drafts(OUT / f"{name}-assistant/expected.gguf", model, assistant)


if __name__ == "__main__":
    main()
