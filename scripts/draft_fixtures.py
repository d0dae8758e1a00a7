"""Writes the draft fixtures of riffle-model: seeded drafts for `qwen35`, and upstream's proposals.

Each folder holds one draft twice, as safetensors and as `model.gguf`, beside `expected.gguf`.
Needs `pip install torch transformers safetensors gguf numpy dflash speculators`.
"""

import json
import re
import shutil
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dflash.model as dflash
import gguf
import torch
import transformers
from model_fixtures import OUT, Weights, finish
from safetensors.torch import save_file
from speculators.models.dspark import DSparkDraftModel, DSparkSpeculatorConfig
from torch import Tensor

VOCABULARY, TOKENS, MASK = 50, 80, 47
TAPS = [2, 0]
# Where each round starts. Between them, from one to eight rows are kept, and blocks cross both page ends.
ANCHORS = [29, 32, 33, 41, 46, 53, 60, 62]
FULL, SLIDING = "full_attention", "sliding_attention"
LAYERS = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rms_norm_eps": 2e-3,
    "use_sliding_window": True,
}
SELECTOR = {"conv_kernel_size": 2, "conv_group_size": 8, "selector_rank": 32, "selector_top_k": 6}


@dataclass
class Case:
    block: int
    layer_types: list[str]
    window: int
    # Further keys, which go where the schema has them.
    keys: dict[str, Any] = field(default_factory=dict)
    # A trimmed head and an embedding of its own.
    trimmed: bool = False

    @property
    def is_dspark(self) -> bool:
        return "markov_rank" in self.keys


CASES = {
    "dflash2": Case(8, [SLIDING, SLIDING], 6, SELECTOR),
    "dflash": Case(6, [SLIDING, FULL], 12),
    "dspark": Case(5, [FULL, FULL], 128, {"markov_rank": 32, "sample_from_anchor": True}, trimmed=True),
    "dspark-masks": Case(4, [FULL, SLIDING], 9, {"markov_rank": 12, "sample_from_anchor": False}),
}
GGUF_NAMES = {
    "embed_tokens": "token_embd",
    "lm_head": "output",
    "hidden_norm": "enc.output_norm",
    "norm": "output_norm",
    "candidate_selector.hidden_projection": "selector_hidden",
    "candidate_selector.predecessor_codebook": "selector_predecessor",
    "candidate_selector.successor_codebook": "selector_successor",
    "markov_head.markov_w1": "markov_w1",
    "markov_head.markov_w2": "markov_w2",
    "confidence_head.proj": "conf_proj",
    "attention_conv.base_kernel": "attn_conv_base",
    "attention_conv.kernel_projection": "attn_conv_proj",
    "mlp_conv.base_kernel": "ffn_conv_base",
    "mlp_conv.kernel_projection": "ffn_conv_proj",
    "fc": "fc",
}


def build(case: Case, target: Any) -> Any:
    rope = {"rope_type": "default", "rope_theta": 500.0}
    layers = LAYERS | {
        "layer_types": case.layer_types,
        "sliding_window": case.window,
        "rope_parameters": rope,
    }
    if case.is_dspark:
        config = DSparkSpeculatorConfig(
            transformer_layer_config=transformers.Qwen3Config(**layers, attn_implementation="eager"),
            draft_vocab_size=VOCABULARY - 10 * case.trimmed,
            block_size=case.block,
            aux_hidden_state_layer_ids=[tap + 1 for tap in TAPS],
            mask_token_id=MASK,
            **case.keys,
        )
        draft = DSparkDraftModel(config)
    else:
        own = {"target_layer_ids": TAPS, "mask_token_id": MASK} | case.keys
        layers |= {"num_target_layers": target.config.num_hidden_layers, "dflash_config": own}
        (own if case.keys else layers)["block_size"] = case.block
        layers |= {"is_causal": False} if case.keys else {}
        kind = dflash.DFlash2DraftModel if case.keys else dflash.DFlashDraftModel
        draft = kind(transformers.Qwen3Config(**layers))
    for name, parameter in draft.named_parameters():
        parameter.copy_(random_weight(name, parameter.shape).bfloat16())
    if case.trimmed:
        kept = torch.randperm(VOCABULARY)[: len(draft.d2t)].sort().values
        draft.d2t.copy_(kept - torch.arange(len(kept)))
        draft.t2d[kept] = True
    elif case.is_dspark:
        draft.embed_tokens.weight.copy_(target.get_input_embeddings().weight)
        draft.lm_head.weight.copy_(target.lm_head.weight)
    return draft.eval()


def random_weight(name: str, shape: torch.Size) -> Tensor:
    if name.endswith("norm.weight"):
        return torch.empty(shape).uniform_(0.6, 1.4)
    # Large enough for the selector and the Markov head to overturn the best logit.
    is_strong = re.search("base_kernel|codebook|markov_w1", name)
    return torch.randn(shape) * (0.5 if is_strong else shape[-1] ** -0.5)


def scored_tokens(draft: Any, case: Case) -> Tensor:
    return draft.d2t + torch.arange(len(draft.d2t)) if case.trimmed else torch.arange(VOCABULARY)


def dflash_round(draft: Any, target: Any, taps: Tensor, anchor: Tensor, rows: int) -> Tensor:
    """Each proposal's scores when those before it are greedy. Tokens that are not candidates have -inf."""
    block = torch.tensor([[anchor, *[MASK] * (rows - 1)]])
    embedded = target.get_input_embeddings()(block)
    positions = torch.arange(taps.shape[1] + rows)[None]
    hidden = draft(position_ids=positions, noise_embedding=embedded, target_hidden=taps)[:, 1:]
    if not isinstance(draft, dflash.DFlash2DraftModel):
        return draft.compute_logits(hidden, target.lm_head)[0]
    # The selector returns no scores, but hands them to argmax.
    with patch.object(torch, "argmax", wraps=torch.argmax) as argmax:
        path, candidates, _ = draft.propose(hidden, anchor[None], target.lm_head, 0.0)
    scores = torch.cat([call.args[0] for call in argmax.call_args_list])
    dense = torch.full((rows - 1, VOCABULARY), -torch.inf).scatter(1, candidates[0], scores)
    assert dense.argmax(1).equal(path[0])
    return dense


def dspark_round(draft: Any, case: Case, taps: Tensor, tokens: Tensor, start: int) -> Tensor:
    """The same from a training pass, which is fed its own choices in turn and hands logits to a loss."""
    tokens, skipped = tokens.clone(), int(not draft.config.sample_from_anchor)
    is_anchor = (torch.arange(TOKENS) == start)[None]
    unused = torch.zeros(1, TOKENS, draft.hidden_size)
    dense = torch.full((case.block - skipped, VOCABULARY), -torch.inf)
    for index, scores in enumerate(dense):
        with patch("speculators.models.dspark.core.compute_metrics", return_value=(None, None)) as loss:
            draft(taps, tokens, is_anchor, unused, torch.zeros_like(tokens), max_anchors=1)
        scores[scored_tokens(draft, case)] = loss.call_args.args[0][0, index + skipped]
        tokens[0, start + index + 1] = scores.argmax()
    return dense


def write_expected(path: Path, draft: Any, target: Any, case: Case) -> None:
    tokens = torch.randint(VOCABULARY, (1, TOKENS))
    taps = dflash.extract_context_feature(target(tokens, output_hidden_states=True).hidden_states, TAPS)
    # The last block is short, as at the end of a context. Speculators has only whole ones.
    rows = [case.block] * (len(ANCHORS) - 1) + [case.block if case.is_dspark else 3]
    writer = gguf.GGUFWriter(path, "expected")
    package = "speculators" if case.is_dspark else "dflash"
    writer.add_string(package, version(package))
    writer.add_array("tokens", tokens[0].tolist())
    writer.add_array("anchors", ANCHORS)
    writer.add_array("rows", rows)
    for start, count in zip(ANCHORS, rows, strict=True):
        if case.is_dspark:
            scores = dspark_round(draft, case, taps, tokens, start)
        else:
            scores = dflash_round(draft, target, taps[:, :start], tokens[0, start], count)
        writer.add_tensor(f"scores.{start}", scores.numpy())
    finish(writer)


def stored_weights(draft: Any, case: Case) -> Weights:
    borrowed = ("verifier_",) if case.trimmed else ("verifier_", "embed_tokens", "lm_head")
    return {name: weight for name, weight in draft.state_dict().items() if not name.startswith(borrowed)}


def write_folder(folder: Path, draft: Any, weights: Weights) -> None:
    published = {
        name.replace("codebook.weight", "codebook"): weight.bfloat16()
        if weight.is_floating_point()
        else weight
        for name, weight in weights.items()
    }
    save_file(published, folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps(json.loads(draft.config.to_json_string()), indent=1) + "\n"
    )


def gguf_name(name: str) -> str:
    match = re.fullmatch(r"(?:layers\.(\d+)\.)?(.*?)(\.weight|\.bias)?", name)
    assert match
    layer, part, suffix = match.groups("")
    if part in GGUF_NAMES:
        return (f"blk.{layer}." if layer else "") + GGUF_NAMES[part] + suffix
    known = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 2).get_name(f"model.{name}", (".weight",))
    assert known, name
    return known


def write_gguf(path: Path, draft: Any, weights: Weights, case: Case) -> None:
    config = draft.config.transformer_layer_config if case.is_dspark else draft.config
    writer = gguf.GGUFWriter(path, "dflash")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_mask_token_id(MASK)
    writer.add_uint32("dflash.block_size", case.block)
    writer.add_array("dflash.target_layers", [tap + 1 for tap in TAPS])
    if SLIDING in case.layer_types:
        writer.add_sliding_window(case.window)
        writer.add_sliding_window_pattern([kind == SLIDING for kind in case.layer_types])
    if case.keys == SELECTOR:
        writer.add_causal_attention(False)
        for key, size in SELECTOR.items():
            writer.add_uint32(f"dflash.{key}", size)
    if case.keys.get("sample_from_anchor") is False:
        writer.add_bool("dflash.sample_from_anchor", False)
    if case.trimmed:
        writer.add_tensor("d2t", scored_tokens(draft, case).numpy())
    for name, weight in weights.items():
        if weight.is_floating_point():
            kind = gguf.GGMLQuantizationType.BF16 if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
            writer.add_tensor(gguf_name(name), gguf.quantize(weight.numpy(), kind), raw_dtype=kind)
    finish(writer)


def main() -> None:
    torch.set_grad_enabled(False)
    target = transformers.Qwen3_5ForCausalLM.from_pretrained(OUT / "qwen35", dtype=torch.float32).eval()
    for seed, (name, case) in enumerate(CASES.items()):
        torch.manual_seed(seed)
        folder = OUT / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        draft = build(case, target)
        weights = stored_weights(draft, case)
        write_folder(folder, draft, weights)
        write_gguf(folder / "model.gguf", draft, weights, case)
        write_expected(folder / "expected.gguf", draft, target, case)


if __name__ == "__main__":
    main()
