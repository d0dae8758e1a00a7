"""Writes reference.json: what transformers computes, in float32, for the end-to-end tests' prompts.

Needs: pip install torch transformers
"""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# After the example, each token of the answer leads by 4 logits or more, so quantizing cannot change it.
MESSAGES = [
    {"role": "user", "content": "What is the capital of Italy?"},
    {"role": "assistant", "content": "The capital of Italy is Rome."},
    {"role": "user", "content": "What is the capital of France?"},
]
PROMPT = "The first three planets from the Sun are Mercury,"
MAX_TOKENS = 12


def greedy(model: Any, tokenizer: Any, text: str) -> dict[str, Any]:
    prompt = tokenizer.encode(text)
    tokens: list[int] = []
    logprobs = []
    while len(tokens) < MAX_TOKENS and tokenizer.eos_token_id not in tokens:
        with torch.no_grad():
            best = model(torch.tensor([prompt + tokens])).logits[0, -1].log_softmax(-1).max(-1)
        tokens.append(best.indices.item())
        logprobs.append(best.values.item())
    reply = tokenizer.decode(tokens, skip_special_tokens=True)
    return {"prompt_tokens": prompt, "tokens": tokens, "logprobs": logprobs, "reply": reply}


def main() -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    rendered = tokenizer.apply_chat_template(MESSAGES, tokenize=False, add_generation_prompt=True)
    reference = {
        "chat": {"messages": MESSAGES} | greedy(model, tokenizer, rendered),
        "plain": {"prompt": PROMPT} | greedy(model, tokenizer, PROMPT),
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    main()
