"""Writes e2e/tiny/reference.json: what transformers and `dflash_generate` make of the tiny model, in float32.

Needs what train.py needs.
"""

import json
from importlib.metadata import version
from typing import Any
from unittest.mock import patch

import torch
from corpus import TOOLS, Chat, chats
from dflash import model as dflash
from draft import BLOCK, read_draft
from fitting import TARGET, TINY
from transformers import DynamicCache
from vocabulary import read_tokenizer, render

from target import read_target

MAX_TOKENS = 96
SAMPLES = 8  # of each prompt, at temperature 1
# A question, the call that it should lead to, and the tool's result.
ERRANDS: list[tuple[str, dict[str, Any], str]] = [
    ("What is the weather in Oslo?", {"name": "get_weather", "arguments": {"city": "Oslo"}}, "snowy"),
    (
        "Book a room in Lima for 3 nights.",
        {"name": "book_room", "arguments": {"city": "Lima", "nights": 3}},
        "booked",
    ),
]


def rewindable_cache(config: Any) -> Any:
    """The loop's own cache keeps no past DeltaNet states, so it cannot take back a rejected token."""
    cache = DynamicCache(config=config)
    cache.activate_past_recording(recurrent_states_to_keep=BLOCK)
    return cache


class Reference:
    def __init__(self) -> None:
        self.tokenizer, self.target, self.draft = read_tokenizer(TARGET), read_target(), read_draft()

    def greedy(self, chat: Chat) -> dict[str, Any]:
        prompt = self.tokenizer.encode(render(self.tokenizer, chat, add_generation_prompt=True))
        output = self.target.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=MAX_TOKENS)
        return {"prompt": prompt, "tokens": output[0, len(prompt) :].tolist()}

    def drafted(self, prompt: list[int], temperature: float) -> tuple[list[int], list[int]]:
        """A reply, and how many of its tokens each round gave. The first token comes before any round."""
        ids, stop = torch.tensor([prompt]), [self.tokenizer.eos_token_id]
        # The statistics include times, which the loop can only take on a GPU.
        with patch.multiple(dflash, _make_cache=rewindable_cache, _cuda_time=lambda: 0.0):
            output = dflash.dflash_generate(
                self.draft, self.target, ids, MAX_TOKENS, stop, temperature, return_stats=True
            )
        return output.output_ids[0, len(prompt) :].tolist(), output.acceptance_lengths

    def turn(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        reply = self.greedy({"messages": messages, "tools": TOOLS})
        thought, answer = self.tokenizer.decode(reply["tokens"], skip_special_tokens=True).split("</think>")
        return reply | {"thought": thought.strip(), "text": answer.split("<tool_call>")[0].strip()}

    def errand(self, question: str, call: dict[str, Any], result: str) -> dict[str, Any]:
        asked = {"role": "user", "content": question}
        first = self.turn([asked])
        called = {
            "role": "assistant",
            "reasoning_content": first["thought"],
            "content": first["text"],
            "tool_calls": [{"function": call}],
        }
        second = self.turn([asked, called, {"role": "tool", "content": result}])
        return {"question": question, "call": call, "result": result, "turns": [first, second]}

    def tokens_a_round(self, replies: list[dict[str, Any]], temperature: float) -> float:
        rounds = []
        for reply in replies:
            tokens, lengths = self.drafted(reply["prompt"], temperature)
            assert temperature or tokens == reply["tokens"], "the loop must not change a greedy reply"
            rounds += lengths
        print(f"temperature {temperature}: {sum(rounds)} tokens in {len(rounds)} rounds", flush=True)
        return sum(rounds) / len(rounds)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    reference = Reference()
    replies = [
        reference.greedy(chat | {"messages": chat["messages"][:index]})
        for chat in chats(20, seed=1)
        for index, message in enumerate(chat["messages"])
        if message["role"] == "assistant"
    ]
    diary = {"messages": [{"role": "user", "content": "Write a diary about Rome."}], "tools": None}
    record = {
        "versions": {name: version(name) for name in ("torch", "transformers", "dflash")},
        "max_tokens": MAX_TOKENS,
        "samples": SAMPLES,
        "tokens_a_round": {
            "greedy": reference.tokens_a_round(replies, 0),
            "sampled": reference.tokens_a_round(replies * SAMPLES, 1),
        },
        "replies": replies,
        "diary": reference.greedy(diary),
        "tools": TOOLS,
        "errands": [reference.errand(*errand) for errand in ERRANDS],
    }
    (TINY / "reference.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
