"""Writes a small vocabulary of Gemma 4's kind, with reference ids for a corpus and for conversations.

It has Gemma's tags, and merges that are trained here. tokenizer.json is what transformers' GemmaTokenizer
builds from it, and that and llama.cpp must agree on every text. Run template_fixtures.py first.

Needs what tokenizer_fixtures.py needs.
"""

import json

import gguf
from template_fixtures import FIXTURE as TEMPLATES
from template_fixtures import QUESTION, TOOLS, call, turn
from tokenizer_fixtures import CORPUS, FIXTURES, Json, llama_cpp_ids, write_gguf, write_json
from tokenizers import Tokenizer, models, trainers
from transformers import GemmaTokenizer

FOLDER = FIXTURES / "gemma"
CONTROLS = [
    "<pad>",
    "<eos>",
    "<bos>",
    "<unk>",
    "<mask>",
    "<|tool>",
    "<tool|>",
    "<|think|>",
    "<|turn>",
    "<turn|>",
]
# A GGUF has these as plain text.
TAGS = [
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    '<|"|>',
    "<|channel>",
    "<channel|>",
]
CALLS = [call("a", "edit", {"path": 'a "b"\n', "line": 3}), call("b", "now", {})]
RESULTS = [turn("tool", "Edited.", tool_call_id="a"), turn("tool", "Noon", tool_call_id="b")]
LOOP = [QUESTION, turn("assistant", "", reasoning_content="Hm.", tool_calls=CALLS), *RESULTS]
HISTORIES = [[QUESTION], LOOP, [*LOOP, turn("assistant", "4"), QUESTION]]


def conversations(reference: GemmaTokenizer) -> list[Json]:
    templates = json.loads(TEMPLATES.read_text())["templates"]

    def case(name: str, thinks: bool, messages: list[Json], shown: list[Json]) -> Json:
        variables = {"tools": TOOLS, "enable_thinking": thinks, "preserve_thinking": False}
        source = templates[name]["source"]
        text = reference.apply_chat_template(
            shown, chat_template=source, tokenize=False, add_generation_prompt=True, **variables
        )
        return {"template": name, "messages": messages, "variables": variables, "text": text}

    cases = [
        case(name, thinks, messages, messages)
        for name in ("gemma4", "gemma4_v10")
        for thinks in (False, True)
        for messages in HISTORIES
    ]
    # The newest template keeps text before its calls only if that text is a message of its own.
    said = turn("assistant", "Looking.", reasoning_content="Hm.")
    together = [QUESTION, said | {"tool_calls": CALLS}, *RESULTS]
    apart = [QUESTION, said, turn("assistant", "", tool_calls=CALLS), *RESULTS]
    cases += [case("gemma4_v10", thinks, together, apart) for thinks in (False, True)]
    # The first template takes calls, their results and the answer as one message.
    responses = [{"name": "edit", "response": "Edited."}, {"name": "now", "response": "Noon"}]
    step = turn("assistant", "", tool_calls=CALLS, tool_responses=responses)
    native = [[QUESTION], [QUESTION, step], [QUESTION, step | {"content": "4"}, QUESTION]]
    pairs = list(zip(HISTORIES, native, strict=True))
    return cases + [case("gemma4_v6", thinks, *pair) for thinks in (False, True) for pair in pairs]


def trained() -> tuple[list[str], list[tuple[str, str]]]:
    """Words are not split, but as in Gemma no token joins a line end to anything else."""
    lines = [
        line for text in CORPUS[::2] + [json.dumps(TOOLS)] for line in text.replace(" ", "▁").splitlines()
    ]
    alphabet = [*map(chr, range(33, 127)), "\n", "▁", "é"]
    # The name of the channel is one token in Gemma too.
    lines += ["thought"] * 100
    tokenizer = Tokenizer(models.BPE())
    tokenizer.train_from_iterator(
        lines, trainers.BpeTrainer(vocab_size=700, initial_alphabet=alphabet, max_token_length=8)
    )
    model = json.loads(tokenizer.to_str())["model"]
    return [*model["vocab"], "\n\n", "</s>"], [*map(tuple, model["merges"]), ("\n", "\n")]


def main() -> None:
    words, merges = trained()
    kind = gguf.TokenType
    kinds = dict.fromkeys(CONTROLS, kind.CONTROL) | dict.fromkeys(TAGS, kind.USER_DEFINED)
    kinds |= {f"<0x{byte:02X}>": kind.BYTE for byte in range(256)} | dict.fromkeys(words, kind.NORMAL)
    vocab = {token: index for index, token in enumerate(kinds)}
    reference = GemmaTokenizer(
        vocab=vocab, merges=merges, extra_special_tokens=CONTROLS + TAGS, add_bos_token=False
    )
    cases, bos = conversations(reference), reference.bos_token
    texts = CORPUS + [case["text"].removeprefix(bos) for case in cases]
    ids = [reference.encode(bos + text, add_special_tokens=False) for text in texts]

    def add_keys(writer: gguf.GGUFWriter) -> None:
        writer.add_tokenizer_model("gemma4")
        writer.add_token_list(list(kinds))
        writer.add_token_types(list(kinds.values()))
        writer.add_token_merges([" ".join(pair) for pair in merges])
        writer.add_bos_token_id(reference.bos_token_id)
        writer.add_eos_token_id(reference.eos_token_id)

    write_json(FOLDER / "tokenizer.json", json.loads(reference.backend_tokenizer.to_str()))
    write_gguf(FOLDER / "vocabulary.gguf", add_keys)
    assert ids == llama_cpp_ids(FOLDER / "vocabulary.gguf", texts), "the references disagree"
    corpus, prompts = ids[: len(CORPUS)], ids[len(CORPUS) :]
    write_json(FOLDER / "expected.json", {"json": corpus, "gguf": corpus})
    for case, prompt in zip(cases, prompts, strict=True):
        del case["text"]
        case["tokens"] = prompt
    write_json(FOLDER / "prompts.json", cases)


if __name__ == "__main__":
    main()
