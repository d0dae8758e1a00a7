import signal

import anthropic
import openai
import pytest
from server import MODEL, serve


def test_health_and_ready(client, server):
    for route in ("/health", "/ready"):
        assert client.get(server.url + route, cast_to=object) == {"status": "ok"}


def test_the_model_is_listed(client):
    (model,) = client.models.list()
    assert model.id == MODEL
    assert client.models.retrieve(MODEL) == model
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")


def test_flags_reach_the_server(connect, connect_anthropic):
    with serve("--api-key", "secret", "--max-context", "512", "--served-model-name", "small") as server:
        assert connect(server, "secret").models.retrieve("small").context_length == 512
        with pytest.raises(openai.AuthenticationError):
            connect(server, "wrong").models.list()
        request = {"model": "small", "max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}]}
        assert connect_anthropic(server, "secret").messages.create(**request).model == "small"
        with pytest.raises(anthropic.AuthenticationError) as refusal:
            connect_anthropic(server, "wrong").messages.create(**request)
        anthropic.types.ErrorResponse.model_validate(refusal.value.body)


@pytest.mark.usefixtures("server")  # which has downloaded the model
def test_a_cached_model_starts_offline_and_answers_when_quantized(connect, reference):
    with serve("--offline", "--quantize", "q8_0") as server:
        messages = reference["chat"]["messages"]
        reply = connect(server).chat.completions.create(model=MODEL, messages=messages, temperature=0)
    assert reply.choices[0].message.content == reference["chat"]["reply"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_open_streams_and_exits_cleanly(connect, stop):
    with serve() as server:
        messages = [{"role": "user", "content": "Hi"}]
        stream = connect(server).chat.completions.create(
            model=MODEL, messages=messages, stream=True, extra_body={"ignore_eos": True}
        )
        server.process.send_signal(stop)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert server.process.wait(timeout=120) == 0
