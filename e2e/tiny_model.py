"""The chat model in tiny/, which scripts/tiny_chat trained, and what the references make of it."""

import json
from contextlib import AbstractContextManager
from pathlib import Path

from server import Server, serve

FOLDER = Path(__file__).with_name("tiny")
MODEL = str(FOLDER / "target")
REFERENCE = json.loads((FOLDER / "reference.json").read_text())


def serve_tiny(draft: str, *flags: str) -> AbstractContextManager[Server]:
    weights = ("--draft-model", str(FOLDER / "draft")) if draft == "dflash" else ()
    return serve("--draft", draft, *weights, "--threads", "1", *flags, model=MODEL)
