import pytest
from server import MODEL, serve


@pytest.fixture
def plain(reference):
    return reference["plain"]


def request(plain, **fields):
    return {"model": MODEL, "prompt": plain["prompt"], "temperature": 0, "max_tokens": 3} | fields


def test_text_and_ids_are_completed_alike_streamed_or_not(connect, server, client, post, plain):
    expected = post("/detokenize", tokens=plain["tokens"][:3])["content"]
    for prompt in (plain["prompt"], plain["prompt_tokens"]):
        (choice,) = client.completions.create(**request(plain, prompt=prompt)).choices
        assert (choice.text, choice.finish_reason) == (expected, "length")

    # The client's type has no room for the null finish_reason that OpenAI's own chunks carry.
    chunks = connect(server, strict=False).completions.create(**request(plain, stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected


def test_logprobs_equal_those_of_transformers(connect, plain):
    with serve("--kv-format", "f32") as server:
        fields = request(plain, max_tokens=len(plain["tokens"]), logprobs=1)
        (choice,) = connect(server).completions.create(**fields).choices
    assert choice.text == plain["reply"]
    # Both compute in float32, and differ only in the order of their sums.
    assert choice.logprobs.token_logprobs == pytest.approx(plain["logprobs"], abs=1e-3)


def test_the_llama_server_route(post, plain):
    fields = {"n_predict": 3, "temperature": 0, "ignore_eos": True, "return_tokens": True, "n_probs": 5}
    reply = post("/completion", prompt=plain["prompt_tokens"], **fields)
    assert reply["tokens"] == plain["tokens"][:3]
    assert [entry["top_logprobs"][0]["id"] for entry in reply["completion_probabilities"]] == reply["tokens"]
    timings = reply["timings"]
    assert timings["cache_n"] + timings["prompt_n"] == len(plain["prompt_tokens"])
    assert timings["predicted_n"] == 3


def test_tokenize_and_detokenize(post, plain):
    assert post("/tokenize", content=plain["prompt"])["tokens"] == plain["prompt_tokens"]
    text = "Größe 𠮷🦦ё  42\n"
    assert post("/detokenize", **post("/tokenize", content=text))["content"] == text
