import time

import openai
import pytest
from server import MODEL, serve

SYSTEM = {"role": "system", "content": "You answer questions on geography, in one short sentence. " * 8}
FIRST = [SYSTEM, {"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture
def ask(client, request):
    """Each test has a salt of its own, and so starts cold."""

    def ask(messages, client=client, **more):
        fields = {"temperature": 0, "max_tokens": 12, "logprobs": True, "top_logprobs": 5}
        more = {"cache_salt": request.node.name} | more
        return client.chat.completions.create(model=MODEL, messages=messages, extra_body=more, **fields)

    return ask


@pytest.fixture
def get(client, server):
    return lambda route, cast_to=object: client.get(server.url + route, cast_to=cast_to)


def cached(reply):
    assert reply.timings["cache_n"] == reply.usage.prompt_tokens_details.cached_tokens
    assert reply.timings["cache_n"] + reply.timings["prompt_n"] == reply.usage.prompt_tokens
    return reply.timings["cache_n"]


def second_turn(reply):
    answer = {"role": "assistant", "content": reply.choices[0].message.content}
    return [*FIRST, answer, {"role": "user", "content": "And of Italy?"}]


def idle_status(get):
    """A reply can reach its client just before the engine has counted it."""
    deadline = time.monotonic() + 120
    while (status := get("/status"))["active_requests"]:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return status


def test_a_second_turn_is_cached_and_has_the_logprobs_of_a_cold_one(ask):
    first = ask(FIRST)
    second, cold = ask(second_turn(first)), ask(second_turn(first), cache_prompt=False)
    assert (cached(first), cached(cold)) == (0, 0)
    assert cached(second) >= first.usage.prompt_tokens - 1
    assert second.choices == cold.choices
    assert "Rome" in second.choices[0].message.content


def test_a_repeat_computes_one_token_unless_its_salt_differs(ask):
    first, repeat, stranger = ask(FIRST), ask(FIRST), ask(FIRST, cache_salt="another")
    assert (cached(repeat), cached(stranger)) == (first.usage.prompt_tokens - 1, 0)
    assert first.choices == repeat.choices == stranger.choices


def test_another_conversation_reuses_the_system_block(ask, post):
    ask(FIRST)
    other = ask([SYSTEM, {"role": "user", "content": "Name a river."}])
    assert cached(other) > len(post("/tokenize", content=SYSTEM["content"])["tokens"])


def test_a_persistent_cache_outlives_the_server(ask, connect, tmp_path):
    flags = ("--persistent-cache", "--cache-dir", str(tmp_path), "--max-cache-disk", "1G")
    replies = []
    for _ in range(2):
        with serve(*flags) as server:
            replies.append(ask(FIRST, client=connect(server)))
            server.process.terminate()
            assert server.process.wait(timeout=120) == 0
    cold, restored = replies
    # The last token is computed again, for its logits.
    assert (cached(cold), cached(restored)) == (0, cold.usage.prompt_tokens - 1)
    assert restored.choices == cold.choices


def test_status_and_metrics_count_the_work(ask, get):
    before = idle_status(get)
    replies = [ask(FIRST), ask(FIRST)]
    after = idle_status(get)

    def growth(group, name):
        return after[group][name] - before[group][name]

    assert (growth("requests", "completed"), growth("cache", "hits")) == (2, 1)
    assert growth("metrics", "cached_tokens") == sum(map(cached, replies))
    assert growth("metrics", "generated_tokens") == sum(reply.usage.completion_tokens for reply in replies)
    assert after["device"] == "cpu"
    memory = after["memory_actual"]
    assert 0 < memory["current_bytes"] <= memory["peak_bytes"] <= after["memory_limit_bytes"]

    samples = dict(line.split() for line in get("/metrics", str).splitlines() if not line.startswith("#"))
    assert int(samples["riffle_cached_tokens_total"]) == after["metrics"]["cached_tokens"]
    assert int(samples["riffle_first_token_seconds_count"]) >= 2


def test_a_released_model_comes_back_with_the_same_answer(ask, get, post):
    first, loaded = ask(FIRST), idle_status(get)
    assert post("/v1/memory/release") == {"status": "ok"}
    released = get("/status")
    assert (loaded["loaded"], released["loaded"]) == (True, False)
    assert released["memory_actual"]["current_bytes"] < loaded["memory_actual"]["current_bytes"]
    assert ask(FIRST).choices == first.choices


def test_a_timeout_and_a_full_queue_are_errors_that_the_client_knows(ask, connect):
    with serve("--max-concurrent-requests", "1", "--queue-size", "1") as server:
        client = connect(server)
        with pytest.raises(openai.InternalServerError) as late:
            ask(FIRST, client=client, timeout=1e-6)
        assert (late.value.status_code, late.value.code) == (504, "request_timeout")
        idle_status(lambda route: client.get(server.url + route, cast_to=object))

        endless = {"stream": True, "extra_body": {"ignore_eos": True}}
        with (
            client.chat.completions.create(model=MODEL, messages=FIRST, **endless),
            pytest.raises(openai.InternalServerError) as full,
        ):
            ask(FIRST, client=client)
        assert (full.value.status_code, full.value.response.headers["retry-after"]) == (503, "1")
