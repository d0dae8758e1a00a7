"""Trained weights give the same replies on a GPU. Only `.ci/gpu` and `.ci/kernels` select these."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from server import MODEL, serve
from tiny_model import REFERENCE, serve_tiny

pytestmark = pytest.mark.gpu


def replies(connect, server, requests):
    client = connect(server)

    def complete(fields):
        body = {"return_tokens": True, "n_predict": REFERENCE["max_tokens"]} | fields
        return client.post(server.url + "/completion", body=body, cast_to=object)

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(complete, requests))


# The emulator is slow, and takes these four times.
COUNT = 2 if "RIFFLE_TEST_BRIEF" in os.environ else 8
GREEDY = [{"prompt": reply["prompt"], "temperature": 0} for reply in REFERENCE["replies"][:COUNT]]
SEEDED = [
    fields | {"temperature": 1, "top_k": 20, "seed": seed} for seed, fields in enumerate(GREEDY[: COUNT // 2])
]


@pytest.fixture(scope="module")
def on_the_cpu(connect):
    with serve_tiny("off", "--device", "cpu") as server:
        return [reply["tokens"] for reply in replies(connect, server, GREEDY + SEEDED)]


@pytest.mark.parametrize(
    ("draft", "layers"),
    [("off", "all"), ("ngram", "all"), ("mtp", "all"), ("dflash", "all"), ("dflash", "2")],
)
def test_the_tiny_model_gives_the_tokens_of_the_cpu(connect, on_the_cpu, draft, layers):
    with serve_tiny(draft, "--device", "gpu", "-ngl", layers, "--verify-rows", "all") as server:
        assert connect(server).get(server.url + "/status", cast_to=object)["device"] == "gpu"
        answers = replies(connect, server, GREEDY + SEEDED)
    assert [answer["tokens"] for answer in answers] == on_the_cpu
    assert on_the_cpu[: len(GREEDY)] == [reply["tokens"] for reply in REFERENCE["replies"][: len(GREEDY)]]
    assert (sum(answer["timings"].get("draft_n_accepted", 0) for answer in answers) > 0) == (draft != "off")


@pytest.mark.native
def test_native_kernels_give_the_same_bits_with_any_draft_and_company(connect):
    def probabilities(draft, requests, at_once):
        flags = ("--device", "gpu", "--gpu-kernels", "native", "--verify-rows", "all")
        with serve_tiny(draft, *flags) as server:
            asked = [fields | {"n_probs": 3, "n_predict": 12} for fields in requests]
            groups = [asked] if at_once else [[fields | {"cache_prompt": False}] for fields in asked]
            answers = [answer for group in groups for answer in replies(connect, server, group)]
        return [answer["completion_probabilities"] for answer in answers]

    alone = probabilities("off", GREEDY[:3], at_once=False)
    assert all(alone) and probabilities("dflash", GREEDY[:3], at_once=True) == alone


def test_smollm_gives_the_answer_of_transformers(connect, reference):
    with serve("--device", "gpu", "--max-context", "256", "--gpu-memory", "512M") as server:
        messages = reference["chat"]["messages"]
        client = connect(server).with_options(timeout=600)
        reply = client.chat.completions.create(model=MODEL, messages=messages, temperature=0, max_tokens=12)
    assert reply.choices[0].message.content == reference["chat"]["reply"]
