"""A disturbance for the soak: the model's weights are copied over, as by `cp`, while clients use them.

The copy has the same bytes, so every reply that finishes must still equal its solo run. One that was computed
from the truncated file, or from a cache filled meanwhile, does not. The server's counters are reset.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import replies
from bench_server import Server
from soak_client import HUNG_SECONDS, Client, Fault
from soak_deck import Exchange

CHANGED = "the file has changed since it was opened"
PARTS = 8


class PatientClient(Client):
    """It sends a request again if the change ended it. Any other error is still a fault."""

    def cancel(self, exchange: Exchange) -> None:
        try:
            super().cancel(exchange)
        except Fault as error:
            self.excuse(error)

    def finish(self, exchange: Exchange, is_slow: bool) -> bool:
        try:
            return super().finish(exchange, is_slow)
        except (Fault, replies.BrokenReply) as error:
            self.excuse(error)
            return False

    def excuse(self, error: Exception) -> None:
        if CHANGED not in str(error):
            raise error
        self.counts["ended by the change"] += 1


def copy_over(path: Path) -> None:
    """Slowly enough that steps run on the truncated file, but with no pause that looks like the end."""
    weights = path.read_bytes()
    size = -(-len(weights) // PARTS)
    with path.open("wb", buffering=0) as file:
        for start in range(0, len(weights), size):
            time.sleep(0.02)
            file.write(weights[start : start + size])


def disturb(server: Server, model: Path, deck: list[list[Exchange]], seed: int) -> list[str]:
    """Takes a few seconds, in which no other client should run. Returns the faults."""
    clients = [PatientClient(server.url, deck, seed * 100 + number) for number in range(4)]
    before, start = server.call("/props"), time.monotonic()
    with ThreadPoolExecutor(len(clients)) as pool:
        plays = [pool.submit(client.play, start + 3) for client in clients]
        while not server.call("/status")["requests"]["running"] and time.monotonic() < start + HUNG_SECONDS:
            time.sleep(0.005)
        copy_over(model / "model.safetensors")
    for play in plays:
        play.result()
    faults = [f"while its file was copied over, {fault}" for client in clients for fault in client.faults]
    server.call("/ready")
    if (after := server.call("/props")) != before:
        faults.append(f"the reloaded model is not as it was: {after} against {before}")
    return faults
