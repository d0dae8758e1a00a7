"""What the three trainings share: the corpus as tensors, the optimizer's loop and the files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from corpus import Chat
from safetensors.torch import save_file
from torch import Tensor
from vocabulary import END, PAD, render

TINY = Path(__file__).parents[2] / "e2e/tiny"
TARGET, DRAFT = TINY / "target", TINY / "draft"


@dataclass
class Examples:
    """Chats, shortest first, padded on the right."""

    tokens: Tensor  # [chats, positions]
    written: Tensor  # [chats, positions]: true where the assistant writes the token
    lengths: Tensor  # [chats]

    def batch(self, size: int) -> tuple[Tensor, slice]:
        """An index for a few chats of similar length, so that little is padding."""
        centre = torch.randint(len(self.tokens), ())
        rows = (centre + torch.randint(-300, 300, (size,))).abs()
        rows = torch.minimum(rows, 2 * len(self.tokens) - 1 - rows)
        return rows, slice(int(self.lengths[rows].max()))


def examples(tokenizer: Any, chats: list[Chat]) -> Examples:
    rows = sorted(tokenizer([render(tokenizer, chat) for chat in chats]).input_ids, key=len)
    pad, think, end = tokenizer.convert_tokens_to_ids([PAD, "<think>", END])
    tokens = torch.tensor([row + [pad] * (len(rows[-1]) - len(row)) for row in rows])
    positions = torch.arange(tokens.shape[1])
    last_think, last_end = ((positions * (tokens == mark)).cummax(1).values for mark in (think, end))
    written = (last_think > last_end).roll(1, 1)
    return Examples(tokens, written, torch.tensor([len(row) for row in rows]))


def fit(module: Any, loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    """Trains `module`, then freezes it at the BF16 values that its file will hold."""
    optimizer = torch.optim.AdamW(module.parameters(), rate, betas=(0.9, 0.98), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 30, 1, 2 * (1 - step / steps))
        value = loss()
        optimizer.zero_grad()
        value.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        if step % 50 == 49:
            print(f"{type(module).__name__} step {step + 1}: loss {value.item():.3f}", flush=True)
    for parameter in module.eval().requires_grad_(False).parameters():
        parameter.copy_(parameter.bfloat16())


def write_weights(folder: Path, weights: dict[str, Tensor]) -> None:
    stored = {name: weight.bfloat16().contiguous() for name, weight in weights.items()}
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
