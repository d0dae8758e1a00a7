"""Trains the tiny chat model in e2e/tiny, and its two drafts, on a generated corpus.

    python scripts/tiny_chat/train.py [target] [mtp] [draft]

With no argument it runs all three stages, in a few minutes on one core. Each stage reads what the ones before
it wrote. Run record.py afterwards. Needs `pip install torch transformers safetensors dflash speculators`.
"""

import sys

import torch
from corpus import chats
from draft import train_draft
from fitting import TARGET, examples
from mtp import train_mtp
from vocabulary import read_tokenizer, write_tokenizer

from target import read_target, train_target

CHATS = 1200


def main() -> None:
    torch.set_num_threads(1)
    corpus = chats(CHATS, seed=0)
    TARGET.mkdir(parents=True, exist_ok=True)
    write_tokenizer(TARGET, corpus)
    tokenizer = read_tokenizer(TARGET)
    data = examples(tokenizer, corpus)
    stages = {
        "target": lambda: train_target(tokenizer, data),
        "mtp": lambda: train_mtp(read_target(), data),
        "draft": lambda: train_draft(read_target(), tokenizer, data),
    }
    for stage in sys.argv[1:] or stages:
        torch.manual_seed(0)
        stages[stage]()


if __name__ == "__main__":
    main()
