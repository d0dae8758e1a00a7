"""Trains a byte-level BPE tokenizer on the corpus, and turns chats into tokens."""

import json
from pathlib import Path
from typing import Any

from corpus import Chat
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

TEMPLATE = Path(__file__).with_name("chat_template.jinja").read_text()
PAD, START, END, MASK = CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|mask|>"]
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
# A word, a whole XML tag or one other character, so a line break never merges across the end of a prompt.
PIECE = r"</?[a-z]+(?:=[a-z_]+)?>| ?[\p{L}_]+|[\s\S]"
SIZE = 640


def wrapped(tokenizer: Any) -> Any:
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=TEMPLATE, eos_token=END)


def render(tokenizer: Any, chat: Chat, **options: Any) -> str:
    return tokenizer.apply_chat_template(chat["messages"], tools=chat["tools"], tokenize=False, **options)


def write_tokenizer(folder: Path, chats: list[Chat]) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PIECE), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    renderer = wrapped(tokenizer)
    text = "".join(render(renderer, chat) for chat in chats)
    for added in CONTROLS + TAGS:
        text = text.replace(added, "\n")
    size = SIZE - len(CONTROLS + TAGS)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in TAGS])

    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END, "pad_token": PAD}) + "\n")


def read_tokenizer(folder: Path) -> Any:
    return wrapped(Tokenizer.from_file(str(folder / "tokenizer.json")))
