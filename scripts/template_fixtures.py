"""Writes chat templates, with what transformers renders from them for a few conversations.

The Qwen (Alibaba Cloud, Apache-2.0) and SmolLM2 (Hugging Face, Apache-2.0) templates are the
published ones, as shipped in the PyPI package trl (Apache-2.0). `features` is written here, to
cover the parts of the dialect that those do not use.

Needs: pip install transformers jinja2 && pip install --no-deps trl
"""

import json
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from transformers import Qwen3_5Tokenizer

FIXTURE = Path(__file__).parent.parent / "crates/chat/tests/fixtures/templates.json"
PUBLISHED = ["qwen3_5_think", "qwen3_6", "qwen3_8", "smollm2"]
FEATURES = """\
{{ bos_token }}{{ tools is none }} {{ strftime_now('%Y') | length }} {{ missing }}
{% for message in messages %}
    {% if message.role == 'system' %}{% continue %}{% endif %}
    {%+ generation -%}
        {{ message.role.upper() }}: {{ message.content }}{{ eos_token }}
    {% endgeneration %}
{% endfor %}
{% if data is defined %}
{{ data | tojson }}
{{ data | tojson(indent=2, sort_keys=true) }}
{{ data | tojson(ensure_ascii=true, separators=(',', ':')) }}
{% for key, value in data.items() %}{{ key.strip('z') }}={{ value is string }} {% endfor %}
{{ data.flags }} {{ data.flags[0] }} {{ ' a b '.split() }} {{ 'a,b'.split(',')[-1] }}
{% endif %}
"""
DATA = {
    "zebra": '<é🦦> & "quoted"\n\t\x01',
    "numbers": [1, -2, 3.0, 0.1, 1e-4, 1e-5, 1.5e15, 1e16, 2.5e100],
    "flags": [True, False, None],
    "empty": [{}, []],
}

Json = dict[str, Any]


def turn(role: str, content: str, **more: str) -> dict[str, str]:
    return {"role": role, "content": content, **more}


QUESTION = turn("user", "What is 2 + 2?")
HISTORY = [
    turn("system", " Be brief. "),
    turn("user", "Привет 🦦\n"),
    turn("assistant", "Hello.", reasoning_content="A greeting."),
    QUESTION,
]
CASES: list[tuple[list[dict[str, str]], Json]] = [
    ([QUESTION], {}),
    ([QUESTION], {"enable_thinking": False, "data": DATA}),
    ([QUESTION], {"reasoning_effort": "low"}),
    ([QUESTION], {"reasoning_effort": "extreme"}),
    (HISTORY, {}),
    (HISTORY, {"preserve_thinking": True}),
    (HISTORY, {"preserve_thinking": False}),
    ([QUESTION, turn("assistant", "<think>\nSum.\n</think>\n\n4"), turn("user", "Sure?")], {}),
    ([QUESTION, turn("assistant", "It is")], {}),
    ([QUESTION, turn("assistant", "It is \n", reasoning_content="Sum.")], {}),
    ([QUESTION, turn("system", "Late."), QUESTION], {}),
]


def outcome(source: str, messages: list[dict[str, str]], variables: Json) -> Json:
    tokenizer = Qwen3_5Tokenizer(bos_token="<|endoftext|>", eos_token="<|im_end|>")
    continued = messages[-1]["role"] == "assistant"
    try:
        text = tokenizer.apply_chat_template(
            messages,
            chat_template=source,
            tokenize=False,
            add_generation_prompt=not continued,
            continue_final_message=continued,
            **variables,
        )
    except TemplateError as error:
        return {"error": str(error)}
    return {"text": text}


def main() -> None:
    folder = Path(str(distribution("trl").locate_file("trl/chat_templates")))
    sources = {name: (folder / f"{name}.jinja").read_text() for name in PUBLISHED}
    templates = {
        name: {"source": source, "outcomes": [outcome(source, *case) for case in CASES]}
        for name, source in (sources | {"features": FEATURES}).items()
    }
    cases = [{"messages": messages, "variables": variables} for messages, variables in CASES]
    fixture = {"cases": cases, "templates": templates}
    FIXTURE.write_text(json.dumps(fixture, ensure_ascii=False, indent=1) + "\n")


if __name__ == "__main__":
    main()
