"""Keeps a server that is short of memory busy with many clients, and checks that it holds. Linux only.

It starts $RIFFLE, or target/release/riffle, on a tiny model that thinks, calls tools and takes images.
Every request is first run alone, with no cache and no draft. Then a second server gets about the least
--max-memory that has vision and runs four requests at once, and a queue shorter than the number of clients.
One more client keeps idle and half-sent connections open, and sends costly schemas, PDFs and long texts.

The load comes in eight rounds, and the server is measured at rest after each. Before every third,
the model's weights are copied over while it generates. The run fails if:

- a status is not 200, or 503 for a full queue; a stream breaks; or the server counts a failure;
- a hostile request gets anything but its own 400;
- a finished reply differs from its solo run, log-probabilities included in Chat Completions;
- a request or a page is still held at rest;
- threads or file descriptors are more in the last four rounds than they ever were in the first four;
- anonymous memory is over 4 MiB more in both of the last two rounds than it ever was in the first four,
  apart from the input cache, which hostile requests are slow to fill; or that passes its own limit;
- resident memory ever passes the limit, or the server does not stop cleanly;
- a kind of request never finished, or nothing was cancelled, evicted, resumed or made to wait.
"""

import argparse
import os
import sys
import tempfile
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import hostile
import soak_deck
import soak_files
import soak_model
from bench_server import Json, Server, proc_status, serve
from dialects import ROUTES
from soak_client import HUNG_SECONDS, Client

ROUNDS, LANES, MOST_MIB = 8, 4, 2048
SLACK_MIB = 4  # the allocator keeps what the busiest moment needed, and that moment can come late
INPUT_CACHE_MIB = 136  # as the manual has it: 8 of tokens, 64 of pixels and 64 of pages
FLAGS = ["--device", "cpu", "--threads", "1", "--max-context", "2048", "--max-image-pixels", "65536"]
HOSTILE_PAUSE, IDLE_CONNECTIONS = 2, 60
KINDS = [*ROUTES, "streamed", "whole", "with calls", "with images", "read slowly"]


@dataclass
class Rest:
    mib: float  # without the input cache
    input_cache_mib: float
    threads: int
    descriptors: int


@contextmanager
def serve_if_enough(model: str, flags: list[str], mib: int) -> Iterator[Server | None]:
    """With too little, a server gives up requests at once or its vision, or does not start."""
    with ExitStack() as stack:
        try:
            server = stack.enter_context(serve(model, *flags, "--max-memory", f"{mib}M"))
        except RuntimeError as error:
            if "does not fit" not in str(error):
                raise
            yield None
        else:
            props = server.call("/props")
            yield server if props["total_slots"] >= LANES and props["modalities"]["vision"] else None


@contextmanager
def serve_tightly(model: str, flags: list[str]) -> Iterator[Server]:
    def is_enough(mib: int) -> bool:
        with serve_if_enough(model, flags, mib) as server:
            return server is not None

    # The plan varies a little from one start to the next, so the least may not do again.
    for mib in range(bisect_left(range(MOST_MIB), True, lo=1, key=is_enough), MOST_MIB):
        with serve_if_enough(model, flags, mib) as server:
            if server:
                yield server
                return
    sys.exit(f"FAILED: {MOST_MIB} MiB is too little for {LANES} requests at once with vision")


def run_round(server: Server, clients: list[Client | hostile.Hostile], seconds: float) -> int:
    """Returns the most requests that were seen waiting."""
    deadline, waiting = time.monotonic() + seconds, 0
    with ThreadPoolExecutor(len(clients)) as pool:
        plays = [pool.submit(client.play, deadline) for client in clients]
        while wait(plays, timeout=0.2).not_done:
            waiting = max(waiting, server.call("/status")["requests"]["waiting"])
    for play in plays:
        play.result()
    return waiting


def lasting_threads(pid: int) -> int:
    """Leaves out the server's pool, which has a fixed limit and lingers at the size of its busiest moment."""
    count = 0
    for name in Path(f"/proc/{pid}/task").glob("*/comm"):
        with suppress(OSError):  # it has just ended
            count += name.read_text().strip() != "riffle-http"
    return count


def rest(server: Server) -> Rest:
    deadline, pid = time.monotonic() + HUNG_SECONDS, server.process.pid
    while (status := server.call("/status"))["active_requests"] or status["cache"]["pages_running"]:
        if time.monotonic() > deadline:
            sys.exit(f"FAILED: requests or pages are held with no client left: {status}")
        time.sleep(0.05)
    # The least of a few readings leaves out a connection that is closing, or a cache file being written.
    readings = []
    for _ in range(5):
        time.sleep(0.03)
        descriptors = len(os.listdir(f"/proc/{pid}/fd"))
        readings.append((proc_status(pid, "RssAnon"), lasting_threads(pid), descriptors))
    kib, threads, descriptors = map(min, zip(*readings, strict=True))
    cached = status["input_cache_bytes"] / (1 << 20)
    return Rest(kib / 1024 - cached, cached, threads, descriptors)


def growth(rests: list[Rest]) -> Iterator[str]:
    early, late = rests[: ROUNDS // 2], rests[ROUNDS // 2 :]
    if max(it.threads for it in late) > max(it.threads for it in early):
        yield "threads grow"
    if max(it.descriptors for it in late) > max(it.descriptors for it in early):
        yield "file descriptors grow"
    if min(it.mib for it in late[-2:]) > max(it.mib for it in early) + SLACK_MIB:
        yield "memory grows"
    if max(it.input_cache_mib for it in rests) > INPUT_CACHE_MIB:
        yield "the input cache passed its limit"


def pressure(status: Json) -> dict[str, int]:
    return {
        "failed": status["requests"]["failed"],
        "cancelled": status["requests"]["cancelled"],
        "cache hits": status["cache"]["hits"],
        "from disk": status["cache"]["disk_hits"],
        "evictions": status["cache"]["evictions"],
        "suspensions": status["metrics"]["suspensions"],
        "images encoded": status["metrics"]["encoded_images"],
        "drafted tokens": status["metrics"]["drafted_tokens"],
    }


def soak(
    server: Server,
    clients: list[Client | hostile.Hostile],
    minutes: float,
    disturb: Callable[[int], list[str]],
) -> list[str]:
    """Prints the report, and returns the faults."""
    start, rests, waiting = time.monotonic(), [], 0
    seen = Counter[str]()
    print("Round  Minutes  Finished  Input cache MiB  Other anonymous MiB  Threads  Descriptors")
    for number in range(1, ROUNDS + 1):
        if number % 3 == 0 and (faults := disturb(number)):
            return faults
        # A model that is loaded again counts from zero.
        rest(server)
        seen.subtract(pressure(server.call("/status")))
        seconds = start + 60 * minutes * number / ROUNDS - time.monotonic()
        waiting = max(waiting, run_round(server, clients, seconds))
        if faults := [fault for client in clients for fault in client.faults]:
            return faults
        rests.append(now := rest(server))
        seen.update(pressure(server.call("/status")))
        counts = sum((client.counts for client in clients), Counter[str]())
        progress = f"{number:5}  {(time.monotonic() - start) / 60:7.1f}  {counts['finished']:8}"
        memory = f"{now.input_cache_mib:15.1f}  {now.mib:19.1f}"
        print(f"{progress}  {memory}  {now.threads:7}  {now.descriptors:11}", flush=True)

    status = server.call("/status")
    seen["most waiting"] = waiting
    peak, limit = status["memory_actual"]["peak_bytes"], status["memory_limit_bytes"]
    print(f"Equal to their solo runs: {counts['finished']}")
    print("Of those: " + ", ".join(f"{kind} {counts[kind]}" for kind in KINDS))
    print(f"Clients: hung up {counts['hung up']}, refused as overload {counts['overloaded']}")
    print("Hostile, refused: " + ", ".join(f"{kind} {counts[kind]}" for kind in hostile.KINDS))
    print(f"Hostile, abandoned: {counts['hostile requests abandoned']}")
    print("Server: " + ", ".join(f"{name} {value}" for name, value in seen.items()))
    print(f"Memory: peak {peak >> 20} MiB of {limit >> 20} MiB, {status['cache']['pages_total']} pages")

    needed = {kind: counts[kind] for kind in [*KINDS, *hostile.KINDS]}
    needed |= {name: seen[name] for name in ("cancelled", "cache hits", "evictions", "most waiting")}
    faults = [*growth(rests), *(f"the load was too light: {name} 0" for name, n in needed.items() if not n)]
    if failed := seen["failed"]:
        faults.append(f"the server counts {failed} failed requests")
    if peak > limit:
        faults.append("memory passed the limit")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--conversations", type=int, default=300, help="how many different ones, of 3 turns")
    parser.add_argument("flags", nargs="*", help="after --, more flags for both servers")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model, flags = f"{folder}/model", [*FLAGS, *args.flags]
        soak_model.write(Path(model))
        with serve(model, *flags, "--draft", "off") as server:
            deck = soak_deck.record(server, args.conversations)
        queue = ["--queue-size", str(max(LANES, args.clients * 3 // 4))]
        disk = ["--max-cache-disk", "8M", "--cache-dir", f"{folder}/cache"]
        with serve_tightly(model, [*queue, *disk, *flags]) as server:
            clients = [Client(server.url, deck, seed) for seed in range(args.clients)]
            enemy = hostile.Hostile(server.url, list(hostile.KINDS), 0, HOSTILE_PAUSE, IDLE_CONNECTIONS)
            faults = soak(
                server,
                [*clients, enemy],
                args.minutes,
                partial(soak_files.disturb, server, Path(model), deck),
            )
            server.stop()
    if faults:
        sys.exit("\n".join(f"FAILED: {fault}" for fault in faults))
    print("Passed")


if __name__ == "__main__":
    main()
