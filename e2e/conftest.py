import json
from pathlib import Path

import anthropic
import openai
import pytest
from server import serve


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU adapter")
    config.addinivalue_line("markers", "native: needs one with native kernels")


@pytest.fixture(scope="session")
def reference():
    return json.loads(Path(__file__).with_name("reference.json").read_text())


@pytest.fixture(scope="session")
def connect():
    """Makes a client that checks every reply against OpenAI's types, and uses no proxy."""

    def connect(server, key="unused", strict=True):
        return openai.OpenAI(
            base_url=f"{server.url}/v1",
            api_key=key,
            max_retries=0,
            timeout=120,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=strict,
        )

    return connect


@pytest.fixture(scope="session")
def connect_anthropic():
    """The same for Anthropic's types."""

    def connect(server, key="unused"):
        return anthropic.Anthropic(
            base_url=server.url,
            api_key=key,
            max_retries=0,
            timeout=120,
            http_client=anthropic.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=True,
        )

    return connect


@pytest.fixture(scope="session")
def server():
    with serve() as server:
        yield server


@pytest.fixture(scope="session")
def client(connect, server):
    return connect(server)


@pytest.fixture(scope="session")
def anthropic_client(connect_anthropic, server):
    return connect_anthropic(server)


@pytest.fixture(scope="session")
def post(client, server):
    """For the routes outside /v1."""
    return lambda route, **body: client.post(server.url + route, body=body, cast_to=object)
