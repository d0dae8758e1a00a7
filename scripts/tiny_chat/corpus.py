"""Generates chats that think and call tools, from sentence patterns.

Facts follow from the prompt, and wording is drawn at random, so that sampling has real choices to make.
"""

import re
from random import Random
from typing import Any

Message = dict[str, Any]
Chat = dict[str, Any]

CITIES = {
    "Paris": "France",
    "Rome": "Italy",
    "Oslo": "Norway",
    "Lima": "Peru",
    "Cairo": "Egypt",
    "Tokyo": "Japan",
}
SKIES = {"sunny": "a hat", "rainy": "an umbrella", "snowy": "warm boots", "windy": "a light coat"}
DIARY = [
    "We took the {early|night} train to CITY and found a room near the station.",
    "In the {morning|evening} we walked along the river and counted the bridges.",
    "The market was {busy|quiet}, so we bought bread and ate it in the park.",
    "It rained all day, and we stayed in the {museum|library} until it closed.",
]


def tool(name: str, **types: str) -> dict[str, Any]:
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [tool("get_weather", city="string"), tool("book_room", city="string", nights="integer")]


def worded(dice: Random, pattern: str) -> str:
    """Replaces each `{a|b|c}` with one of its choices. Each is half as likely as the one before it."""

    def choose(match: re.Match[str]) -> str:
        choices = match[1].split("|")
        return dice.choices(choices, [0.5**rank for rank in range(len(choices))])[0]

    return re.sub(r"\{(.*?)\}", choose, pattern)


def user(dice: Random, text: str) -> Message:
    return {"role": "user", "content": worded(dice, text)}


def assistant(dice: Random, thought: str, text: str = "", **calls: dict[str, Any]) -> Message:
    return {
        "role": "assistant",
        "reasoning_content": worded(dice, thought),
        "content": worded(dice, text),
        "tool_calls": [{"function": {"name": name, "arguments": value}} for name, value in calls.items()],
    }


def weather(dice: Random, city: str) -> list[Message]:
    sky, gear = dice.choice(list(SKIES.items()))
    plan = "{I should call the weather tool|The weather tool will know that|Let me look it up}"
    return [
        user(dice, f"{{What is|How is}} the weather in {city}?"),
        assistant(
            dice, f"The user {{wants|asks for}} the weather in {city}. {plan}.", get_weather={"city": city}
        ),
        {"role": "tool", "content": sky},
        assistant(
            dice,
            f"The tool says {sky}. {{I can answer now|That is all I need}}.",
            f"It is {sky} in {city} {{today|right now|this week}}, so take {gear} when you go out.",
        ),
    ]


def booking(dice: Random, city: str) -> list[Message]:
    nights = dice.randint(2, 5)
    thought = f"The user {{needs|would like}} a room in {city} for {nights} nights."
    return [
        user(dice, f"{{Book|Find}} a room in {city} for {nights} nights."),
        assistant(dice, thought, "I will book it.", book_room={"city": city, "nights": nights}),
        {"role": "tool", "content": "booked"},
        assistant(
            dice,
            "The booking went through.",
            f"Your room in {city} is booked. {{Have a good trip|Enjoy your stay|Safe travels}}!",
        ),
    ]


def geography(dice: Random, city: str) -> list[Message]:
    return [
        user(dice, f"Where is {city}?"),
        assistant(
            dice,
            f"{{I know this one|This is a simple question|No tool is needed here}}. It is in {CITIES[city]}.",
            f"The city of {city} is the capital of {CITIES[city]}, and it is "
            "{well worth a visit|known for its food|full of old streets}.",
        ),
    ]


def diary(dice: Random, city: str) -> list[Message]:
    """Entries come in a cycle, so the model can keep a diary going for as long as a test needs."""
    entries = [0]
    while len(entries) < 10 and (len(entries) < 3 or dice.random() < 0.75):
        entries.append((entries[-1] + dice.choices([1, 2], [3, 1])[0]) % len(DIARY))
    text = " ".join(DIARY[entry] for entry in entries).replace("CITY", city)
    return [user(dice, f"Write a diary about {city}."), assistant(dice, "I will keep it simple.", text)]


def chat(dice: Random) -> Chat:
    topic = dice.choices([weather, booking, geography, diary], [4, 3, 2, 1.5])[0]
    messages = topic(dice, dice.choice(list(CITIES)))
    if topic is geography and dice.random() < 0.5:
        messages += geography(dice, dice.choice(list(CITIES)))
    if dice.random() < 0.15:
        messages = [message | {"reasoning_content": ""} for message in messages]
    has_tools = topic in (weather, booking) or dice.random() < 0.4
    return {"messages": messages, "tools": TOOLS if has_tools else None}


def chats(count: int, seed: int) -> list[Chat]:
    dice = Random(seed)
    return [chat(dice) for _ in range(count)]
