"""The DFlash 2 draft. Its window is shorter than a chat, so every test slides it."""

from typing import Any

import torch
from dflash.model import DFlash2DraftModel
from fitting import DRAFT, Examples, fit, write_weights
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import Qwen3Config
from vocabulary import MASK

from target import hidden_states

STEPS = 1500
BLOCKS_A_STEP = 48
BLOCK, WINDOW, TAPS = 8, 40, [0, 2]


def build(target: Any, mask: int) -> Any:
    config = Qwen3Config(
        architectures=["DFlash2DraftModel"],
        vocab_size=target.config.vocab_size,
        hidden_size=target.config.hidden_size,
        max_position_embeddings=target.config.max_position_embeddings,
        num_target_layers=target.config.num_hidden_layers,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=32,
        initializer_range=0.06,
        rope_parameters={"rope_type": "default", "rope_theta": 1e4},
        layer_types=["sliding_attention"] * 2,
        use_sliding_window=True,
        sliding_window=WINDOW,
        is_causal=False,
        dflash_config={
            "block_size": BLOCK,
            "mask_token_id": mask,
            "target_layer_ids": TAPS,
            "conv_kernel_size": 2,
            "conv_group_size": 16,
            "selector_rank": 32,
            "selector_top_k": 16,
        },
    )
    draft = DFlash2DraftModel(config)
    for name, parameter in draft.named_parameters():
        if name.endswith("base_kernel"):  # uninitialised memory until now
            parameter.data = torch.tensor([1.0, 0.0])[:, None].expand_as(parameter).clone()
    return draft


def train_draft(target: Any, tokenizer: Any, data: Examples) -> None:
    mask = tokenizer.convert_tokens_to_ids(MASK)
    draft = build(target, mask)
    selector = draft.candidate_selector
    taps = hidden_states(target, data, TAPS)
    anchors = (data.written & (data.tokens != tokenizer.eos_token_id)).nonzero()
    offsets = torch.arange(1 - WINDOW, BLOCK)  # from the anchor: the context, then the block
    in_window = offsets[-BLOCK:, None] - offsets < WINDOW

    def loss() -> Tensor:
        chats, anchor = anchors[torch.randint(len(anchors), (BLOCKS_A_STEP,))].split(1, 1)
        positions = anchor + offsets
        context, block = positions.clamp(0, data.tokens.shape[1] - 1).split([WINDOW - 1, BLOCK], 1)
        tokens = data.tokens[chats, block]
        hidden = draft(
            position_ids=positions,
            attention_mask=in_window & (positions >= 0)[:, None, None],
            noise_embedding=target.model.embed_tokens(tokens.index_fill(1, torch.arange(1, BLOCK), mask)),
            target_hidden=taps[chats, context],
        )[:, 1:]
        in_reply = data.written[chats, block][:, 1:].cumprod(1).bool()
        hidden, before, wanted = hidden[in_reply], tokens[:, :-1][in_reply], tokens[:, 1:][in_reply]
        logits = target.lm_head(hidden)
        pairs = selector.predecessor_codebook(before) * selector.hidden_projection(hidden)
        scores = logits + pairs @ selector.successor_codebook.weight.T
        return (cross_entropy(logits, wanted) + cross_entropy(scores, wanted)) / 2

    fit(draft, loss, STEPS, 6e-3)
    draft.config.dtype = torch.bfloat16
    draft.config.save_pretrained(DRAFT)
    weights = draft.state_dict().items()
    write_weights(DRAFT, {name.replace("_codebook.weight", "_codebook"): w for name, w in weights})


def read_draft() -> Any:
    return DFlash2DraftModel.from_pretrained(DRAFT, dtype=torch.float32)
