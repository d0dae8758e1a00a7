"""A shape for forced calls and schemas. It has few values, so even a tiny model reaches its end."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

QUESTION = {"role": "user", "content": "Book me a return trip to Paris."}


class Trip(BaseModel):
    model_config = ConfigDict(extra="forbid")

    city: Literal["Paris", "Rome"]
    is_return: bool
