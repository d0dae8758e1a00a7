"""Writes the fixture of `riffle perplexity`: a text, and the figures that transformers' logits give for it.

The model is the `vision` fixture of riffle-model, and its reference is the same weights under another config.
Needs `pip install torch transformers`.
"""

import json
import random
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing
from torch import Tensor

CRATES = Path(__file__).parent.parent / "crates"
MODEL = CRATES / "model/tests/fixtures/vision"
OUT = CRATES / "cli/tests/fixtures/perplexity.json"
WORDS = ["the", "river", "runs", "over", "stones,", "où", "ça", "上", "and", "slows.\n"]
# More than one step of 512 rows. The text fills one window and part of another.
WINDOW = 600
BOS = "<|im_start|>"
# What each model changes in the fixture's `text_config`.
CONFIGS: dict[str, dict[str, Any]] = {
    "model": {"max_position_embeddings": WINDOW},
    "reference": {"max_position_embeddings": WINDOW, "rms_norm_eps": 0.02},
}
YARN = {"rope_type": "yarn", "factor": WINDOW / 250, "original_max_position_embeddings": 250}


def load(changes: dict[str, Any], **scaling: Any) -> Any:
    config = json.loads((MODEL / "config.json").read_text())
    config["text_config"] |= changes
    config["text_config"]["rope_parameters"] |= scaling
    return transformers.Qwen3_5ForConditionalGeneration.from_pretrained(
        MODEL, config=transformers.Qwen3_5Config(**config), dtype=torch.float32
    ).eval()


def log_probabilities(model: Any, windows: list[list[int]]) -> Tensor:
    logits = [model(input_ids=torch.tensor([window])).logits[0, :-1] for window in windows]
    return torch.cat(logits).double().log_softmax(-1)


def estimate(samples: Tensor, exponential: bool = False) -> dict[str, float]:
    mean, error = samples.mean(), samples.std() / len(samples) ** 0.5
    value, error = (mean.exp(), mean.exp() * error) if exponential else (mean, error)
    return {"value": value.item(), "standard_error": error.item()}


def report(model: Any, reference: Any, windows: list[list[int]]) -> dict[str, Any]:
    own, other = log_probabilities(model, windows), log_probabilities(reference, windows)
    targets = torch.tensor([token for window in windows for token in window[1:]])
    depths = torch.cat([torch.arange(1, len(window)) for window in windows])
    loss, other_loss = (torch.nn.functional.nll_loss(it, targets, reduction="none") for it in (own, other))
    divergence = torch.nn.functional.kl_div(own, other, reduction="none", log_target=True).sum(-1)
    agrees = (own.argmax(-1) == other.argmax(-1)).double()

    def figures(first: int, end: int) -> dict[str, Any]:
        chosen = (depths >= first) & (depths < end)
        return {
            "first_depth": first,
            "last_depth": depths[chosen].max().item(),
            "tokens": chosen.sum().item(),
            "perplexity": estimate(loss[chosen], exponential=True),
            "reference_perplexity": estimate(other_loss[chosen], exponential=True),
            "perplexity_ratio": estimate((loss - other_loss)[chosen], exponential=True),
            "kl_divergence": estimate(divergence[chosen]),
            "top1_agreement": estimate(agrees[chosen]),
        }

    edges = [1, 64, 128, 256, 512, 1024]
    return {"by_depth": list(map(figures, edges, edges[1:])), "total": figures(1, WINDOW)}


def cut(tokens: list[int], lead: list[int]) -> list[list[int]]:
    stride = WINDOW - len(lead)
    return [lead + tokens[start : start + stride] for start in range(0, len(tokens), stride)]


def main() -> None:
    torch.set_grad_enabled(False)
    text = " ".join(random.Random(0).choices(WORDS, k=140))
    tokenizer = Tokenizer.from_file(str(MODEL / "tokenizer.json"))
    tokens, bos = tokenizer.encode(text).ids, tokenizer.token_to_id(BOS)
    tokenizer.post_processor = TemplateProcessing(single=f"{BOS} $A", special_tokens=[(BOS, bos)])
    assert tokenizer.encode(text).ids == [bos, *tokens] and WINDOW < len(tokens) < 2 * WINDOW

    model, reference = load(CONFIGS["model"]), load(CONFIGS["reference"])
    fixture = {
        "transformers": transformers.__version__,
        "text": text,
        "configs": CONFIGS,
        "post_processor": json.loads(tokenizer.to_str())["post_processor"],
        "plain": report(model, reference, cut(tokens, [])),
        "with_bos": report(model, reference, cut(tokens, [bos])),
        "yarn_from_250": report(
            load(CONFIGS["model"], **YARN), load(CONFIGS["reference"], **YARN), cut(tokens, [])
        ),
    }
    OUT.write_text(json.dumps(fixture, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
