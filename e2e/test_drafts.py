"""Trained drafts are accepted as often as in the reference loop, and no draft changes a reply."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

import pytest
from tiny_model import REFERENCE, serve_tiny

DRAFTS = ["dflash", "mtp", "ngram"]
LONG = 1100
GREEDY = {"temperature": 0}
SAMPLED = {"temperature": 1, "top_k": 0, "top_p": 1}
DIARY = {"prompt": REFERENCE["diary"]["prompt"], "n_predict": LONG, "ignore_eos": True}
PENALTIES = {"repetition_penalty": 1.3, "presence_penalty": 0.5, "frequency_penalty": 0.05}
LONG_REQUESTS = {
    "greedy": DIARY | GREEDY,
    "seeded": DIARY | SAMPLED | {"seed": 1},
    "hot": DIARY | {"temperature": 2, "top_k": 10, "top_p": 0.98, "seed": 2},
    "penalised": DIARY | GREEDY | PENALTIES,
    "penalised and seeded": DIARY | SAMPLED | PENALTIES | {"seed": 3},
}


@pytest.fixture(scope="module")
def post_to(connect):
    """Starts each kind of server once."""
    with ExitStack() as servers:

        @cache
        def post_to(draft, rows):
            server = servers.enter_context(serve_tiny(draft, "--verify-rows", rows))
            client = connect(server)
            return lambda route, body: client.post(server.url + route, body=body, cast_to=object)

        yield post_to


def complete(post, fields, **more):
    return post("/completion", {"return_tokens": True, "cache_prompt": False} | fields | more)


@pytest.fixture(scope="module")
def plain(post_to):
    return post_to("off", "auto")


@pytest.fixture(scope="module")
def long_replies(plain):
    """With no draft, alone and cold."""
    replies = {name: complete(plain, fields) for name, fields in LONG_REQUESTS.items()}
    assert not any(reply["timings"].get("draft_n") for reply in replies.values())
    tokens = {name: reply["tokens"] for name, reply in replies.items()}
    assert {len(reply) for reply in tokens.values()} == {LONG}
    assert len({tuple(reply) for reply in tokens.values()}) == len(tokens), "each setting must matter"
    return tokens


@pytest.fixture(params=[(draft, rows) for draft in DRAFTS for rows in ("all", "auto")], ids="-".join)
def setting(request):
    return request.param


@pytest.fixture
def drafting(post_to, setting):
    return post_to(*setting)


def assert_guessed_right_and_wrong(setting, replies):
    """Equal output proves nothing otherwise. Under `auto`, how much is verified depends on the clock."""
    if setting[1] == "all":
        assert 0 < total(replies, "draft_n_accepted") < total(replies, "draft_n")


def total(replies, field):
    return sum(reply["timings"].get(field, 0) for reply in replies)


def corpus_replies(post, sampling):
    prompts = [reply["prompt"] for reply in REFERENCE["replies"]]
    fields = {"n_predict": REFERENCE["max_tokens"]} | (GREEDY if sampling == "greedy" else SAMPLED)
    samples = 1 if sampling == "greedy" else REFERENCE["samples"]
    return [complete(post, fields, prompt=prompt, seed=seed) for seed, prompt in enumerate(prompts * samples)]


@pytest.mark.parametrize("draft", ["off", *DRAFTS])
def test_greedy_replies_are_those_of_transformers(post_to, draft):
    replies = corpus_replies(post_to(draft, "all"), "greedy")
    assert [reply["tokens"] for reply in replies] == [reply["tokens"] for reply in REFERENCE["replies"]]


@pytest.mark.parametrize(("sampling", "tolerance"), [("greedy", 0.05), ("sampled", 0.15)])
@pytest.mark.parametrize("draft", ["dflash", "mtp"])
def test_a_trained_draft_gives_several_tokens_a_round(post_to, draft, sampling, tolerance):
    replies = corpus_replies(post_to(draft, "all"), sampling)
    # The prompt gives a reply's first token. Each round gives its accepted guesses and one token more.
    tokens = total(replies, "predicted_n") - len(replies)
    measured = tokens / (tokens - total(replies, "draft_n_accepted"))
    print(f"{draft}, {sampling}: {measured:.2f} tokens a round over {tokens} tokens")
    assert measured >= 3
    if draft == "dflash":
        expected = REFERENCE["tokens_a_round"][sampling]
        print(f"dflash_generate, {sampling}: {expected:.2f} tokens a round")
        assert measured == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("name", LONG_REQUESTS)
def test_a_long_reply_is_unchanged_alone(drafting, setting, long_replies, name):
    reply = complete(drafting, LONG_REQUESTS[name])
    assert reply["tokens"] == long_replies[name]
    assert setting[1] == "auto" or reply["timings"]["draft_n_accepted"] > 0


def test_long_replies_are_unchanged_in_a_batch(drafting, setting, long_replies):
    """One more than run at once, so the last joins a batch that is under way."""
    with ThreadPoolExecutor(len(LONG_REQUESTS)) as pool:
        replies = list(pool.map(lambda fields: complete(drafting, fields), LONG_REQUESTS.values()))
    assert [reply["tokens"] for reply in replies] == list(long_replies.values())
    assert_guessed_right_and_wrong(setting, replies)


@pytest.mark.parametrize("name", ["greedy", "seeded"])
def test_a_long_reply_is_unchanged_after_a_cached_one(drafting, setting, plain, long_replies, name):
    """The state that is resumed was left by rounds of guesses, and the draft's context must resume too."""
    cached = {"cache_prompt": True, "cache_salt": name}
    first = complete(drafting, LONG_REQUESTS[name], n_predict=150, **cached)
    assert first["tokens"] == long_replies[name][:150]

    longer = LONG_REQUESTS[name] | {"prompt": DIARY["prompt"] + first["tokens"]}
    warm, cold = complete(drafting, longer, **cached), complete(drafting, longer)
    assert cold["timings"]["cache_n"] == 0
    assert warm["timings"]["cache_n"] > len(DIARY["prompt"])
    assert warm["tokens"] == cold["tokens"] == complete(plain, longer)["tokens"]
    if setting[1] == "all":
        assert total([warm], "draft_n_accepted") == total([cold], "draft_n_accepted") > 0


@pytest.mark.parametrize("draft", ["dflash", "mtp"])
def test_a_cached_turn_is_guessed_as_well_as_a_cold_one(post_to, draft):
    """Replies this short depend on the draft's context, which only the cache can have supplied."""
    post, cached = post_to(draft, "all"), {"cache_prompt": True, "cache_salt": "turns"}
    for errand in REFERENCE["errands"]:
        first, second = errand["turns"]
        complete(post, GREEDY, prompt=first["prompt"], **cached)
        cold, *warm = (
            complete(post, GREEDY, prompt=second["prompt"], **more) for more in ({}, cached, cached)
        )
        for reply in warm:
            assert reply["timings"]["cache_n"] > len(first["prompt"])
            assert reply["tokens"] == second["tokens"]
            for count in ("draft_n", "draft_n_accepted"):
                assert reply["timings"][count] == cold["timings"][count] > 0


@pytest.mark.parametrize("sampling", [GREEDY, SAMPLED | {"seed": 4}], ids=["greedy", "seeded"])
def test_a_reply_under_a_schema_is_unchanged(drafting, setting, plain, sampling):
    """The model has never seen JSON. Inside a string it writes its diary, which the drafts can guess."""
    entry = {"type": "string", "pattern": "^We took [A-Za-z ,.]{200}$"}
    schema = {"type": "array", "items": entry, "minItems": 3, "maxItems": 3}
    body = sampling | {
        "messages": [{"role": "user", "content": "Write a diary about Rome."}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "diary", "schema": schema}},
        "reasoning_effort": "none",
        "max_tokens": LONG,
        "logprobs": True,
    }
    reply, expected = (post("/v1/chat/completions", body) for post in (drafting, plain))
    assert reply["choices"] == expected["choices"]
    assert len(json.loads(reply["choices"][0]["message"]["content"])) == 3
    assert_guessed_right_and_wrong(setting, [reply])
