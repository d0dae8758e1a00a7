"""The target's MTP layer. Index i holds the pair of h at i - 1 and token i, with a zero h at index 0."""

from typing import Any

import torch
from fitting import TARGET, Examples, fit, write_weights
from speculators.models.mtp.model_definitions import Qwen35MTPLayer
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss, pad

from target import hidden_states

STEPS = 500
DEPTH = 3
# The others are those of an ordinary layer.
PUBLISHED_NAMES = {
    "input_proj.weight": "fc.weight",
    "token_layernorm.weight": "pre_fc_norm_embedding.weight",
    "hidden_layernorm.weight": "pre_fc_norm_hidden.weight",
    "final_layernorm.weight": "norm.weight",
}


def run(layer: Any, target: Any, hidden: Tensor, tokens: Tensor) -> Tensor:
    """The layer's estimate of h at each token, given h at the tokens before it."""
    positions = torch.arange(tokens.shape[1]).expand(3, 1, -1)
    before = pad(hidden[:, : tokens.shape[1] - 1], (0, 0, 1, 0))
    rotation = target.model.rotary_emb(before, positions)
    return layer(before, target.model.embed_tokens(tokens), position_embeddings=rotation)


def train_mtp(target: Any, data: Examples) -> None:
    layer = Qwen35MTPLayer(target.config)
    states = hidden_states(target, data, [target.config.num_hidden_layers - 1])

    def loss() -> Tensor:
        batch = data.batch(8)
        tokens, written, true = data.tokens[batch][:, :-1], data.written[batch][:, 1:], states[batch][:, :-1]
        wanted = target.lm_head(true[written]).softmax(-1)
        hidden, total = true, torch.zeros(())
        for _ in range(DEPTH):
            estimate = run(layer, target, hidden, tokens)
            total = total + cross_entropy(target.lm_head(estimate[written]), wanted)
            total = total + mse_loss(estimate[written], true[written])
            # A deeper proposal starts from the layer's own estimate, so the next pass does too.
            hidden = torch.where(written[..., None], estimate.detach(), true)
        return total / DEPTH

    fit(layer, loss, STEPS, 8e-3)
    named = {
        "mtp." + PUBLISHED_NAMES.get(name, f"layers.0.{name}"): w for name, w in layer.state_dict().items()
    }
    write_weights(TARGET, target.state_dict() | named)
