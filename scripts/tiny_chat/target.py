"""The target: a `qwen35` model of four layers, DeltaNet and attention in turn."""

from typing import Any

import torch
from fitting import TARGET, Examples, fit, write_weights
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import GenerationConfig, Qwen3_5ForCausalLM, Qwen3_5TextConfig
from vocabulary import SIZE

STEPS = 600
GEOMETRY = {
    "vocab_size": SIZE,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "max_position_embeddings": 4096,
    "mtp_num_hidden_layers": 1,
    "initializer_range": 0.06,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}


def train_target(tokenizer: Any, data: Examples) -> None:
    end = tokenizer.eos_token_id
    model = Qwen3_5ForCausalLM(Qwen3_5TextConfig(**GEOMETRY, eos_token_id=end))
    for layer in model.model.layers[::2]:
        # The default decay forgets within a token or two, and a wrong rollback of the state would not show.
        layer.linear_attn.A_log.data = torch.tensor([-4.0, -2.0, -1.0, -3.0])

    def loss() -> Tensor:
        batch = data.batch(12)
        tokens, written = data.tokens[batch], data.written[batch][:, 1:]
        hidden = model.model(tokens[:, :-1], use_cache=False).last_hidden_state
        return cross_entropy(model.lm_head(hidden[written]), tokens[:, 1:][written])

    fit(model, loss, STEPS, 5e-3)
    write_weights(TARGET, model.state_dict())
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(TARGET)
    GenerationConfig(eos_token_id=end).save_pretrained(TARGET)


def read_target() -> Any:
    return Qwen3_5ForCausalLM.from_pretrained(TARGET, dtype=torch.float32).requires_grad_(False)


def hidden_states(target: Any, data: Examples, layers: list[int]) -> Tensor:
    """What leaves `layers`, side by side: [chats, positions, width]. The last layer's is after the norm."""
    states = torch.zeros(*data.tokens.shape, len(layers) * target.config.hidden_size)
    for rows in torch.arange(len(data.tokens)).split(32):
        batch = rows, slice(int(data.lengths[rows].max()))
        output = target.model(data.tokens[batch], use_cache=False, output_hidden_states=True)
        states[batch] = torch.cat([output.hidden_states[layer + 1] for layer in layers], -1)
    return states
