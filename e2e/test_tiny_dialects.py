"""A model that really thinks and calls tools, through each SDK: a call, its result, then the answer.

Each turn's prompt length, thinking and text must be those that transformers gave.
"""

import json

import pytest
from tiny_model import MODEL, REFERENCE, serve_tiny

FUNCTIONS = [tool["function"] for tool in REFERENCE["tools"]]

pytestmark = [
    pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"]),
    pytest.mark.parametrize("errand", REFERENCE["errands"], ids=lambda errand: errand["call"]["name"]),
]


@pytest.fixture(scope="module", params=["off", "dflash"])
def tiny(request):
    """With a draft, one step can end the thinking and open a call."""
    with serve_tiny(request.param, "--verify-rows", "all") as server:
        yield server


def assert_turn(turn, thought, text, prompt_tokens, reply_tokens):
    assert (thought, text) == (turn["thought"], turn["text"])
    assert (prompt_tokens, reply_tokens) == (len(turn["prompt"]), len(turn["tokens"]))


def test_chat_completions(connect, tiny, errand, streamed):
    completions = connect(tiny).chat.completions

    def ask(messages, turn):
        fields = {"model": MODEL, "messages": messages, "tools": REFERENCE["tools"], "temperature": 0}
        if streamed:
            with completions.stream(**fields, stream_options={"include_usage": True}) as stream:
                reply = stream.get_final_completion()
        else:
            reply = completions.create(**fields)
        (choice,), usage = reply.choices, reply.usage
        thought, text = choice.message.reasoning_content, choice.message.content or ""
        assert_turn(turn, thought, text, usage.prompt_tokens, usage.completion_tokens)
        return choice

    question = {"role": "user", "content": errand["question"]}
    first = ask([question], errand["turns"][0])
    (call,) = first.message.tool_calls
    assert first.finish_reason == "tool_calls"
    assert {"name": call.function.name, "arguments": json.loads(call.function.arguments)} == errand["call"]

    result = {"role": "tool", "tool_call_id": call.id, "content": errand["result"]}
    second = ask([question, first.message, result], errand["turns"][1])
    assert (second.finish_reason, second.message.tool_calls) == ("stop", None)


@pytest.mark.parametrize("stored", [False, True], ids=["resent", "stored"])
def test_responses(connect, tiny, errand, streamed, stored):
    responses = connect(tiny).responses
    tools = [{"type": "function", "strict": False} | function for function in FUNCTIONS]

    def ask(turn, **fields):
        fields |= {"model": MODEL, "tools": tools, "temperature": 0, "store": stored}
        if streamed:
            with responses.stream(**fields) as stream:
                events = list(stream)
            reply = events[-1].response
            for kind, whole in [("reasoning_summary_text", turn["thought"]), ("output_text", turn["text"])]:
                assert "".join(e.delta for e in events if e.type == f"response.{kind}.delta") == whole
        else:
            reply = responses.create(**fields)
        (summary,), usage = reply.output[0].summary, reply.usage
        assert_turn(turn, summary.text, reply.output_text, usage.input_tokens, usage.output_tokens)
        assert reply.status == "completed"
        return reply

    question = {"role": "user", "content": errand["question"]}
    first = ask(errand["turns"][0], input=[question])
    (call,) = (item for item in first.output if item.type == "function_call")
    assert {"name": call.name, "arguments": json.loads(call.arguments)} == errand["call"]

    result = {"type": "function_call_output", "call_id": call.call_id, "output": errand["result"]}
    if stored:
        second = ask(errand["turns"][1], input=[result], previous_response_id=first.id)
    else:
        second = ask(errand["turns"][1], input=[question, *first.output, result])
    assert [item.type for item in second.output] == ["reasoning", "message"]


def test_messages(connect_anthropic, tiny, errand, streamed):
    messages = connect_anthropic(tiny).messages
    defaults = {
        "model": MODEL,
        "tools": [
            {"name": function["name"], "input_schema": function["parameters"]} for function in FUNCTIONS
        ],
        "thinking": {"type": "adaptive"},
        "max_tokens": 200,
        "extra_body": {"temperature": 0},
    }

    def ask(history, turn):
        if streamed:
            with messages.stream(messages=history, **defaults) as stream:
                reply = stream.get_final_message()
        else:
            reply = messages.create(messages=history, **defaults)
        usage = reply.usage
        prompt_tokens = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        text = "".join(block.text for block in reply.content if block.type == "text")
        assert_turn(turn, reply.content[0].thinking, text, prompt_tokens, usage.output_tokens)
        return reply

    question = {"role": "user", "content": errand["question"]}
    first = ask([question], errand["turns"][0])
    (call,) = (block for block in first.content if block.type == "tool_use")
    assert first.stop_reason == "tool_use"
    assert {"name": call.name, "arguments": call.input} == errand["call"]

    result = {"type": "tool_result", "tool_use_id": call.id, "content": errand["result"]}
    history = [
        question,
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    second = ask(history, errand["turns"][1])
    assert (second.stop_reason, [block.type for block in second.content]) == (
        "end_turn",
        ["thinking", "text"],
    )
