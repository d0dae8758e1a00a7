"""Times a one-token chat on a tiny model while other clients send requests that are costly to prepare.

Two clients send each kind without a pause. It fails if any chat takes over a second.
"""

import argparse
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import soak_model
from bench_server import Server, serve
from hostile import KINDS, Hostile, chat

BUDGET_MS, CLIENTS_A_KIND, IDLE_CONNECTIONS = 1000, 2, 300


def play(client: Hostile, seconds: float) -> Hostile:
    client.play(time.monotonic() + seconds)
    return client


def measure(server: Server, name: str, clients: list[Hostile], seconds: float) -> bool:
    times: list[float] = []
    # In processes of their own, so that making a long text does not delay the one that is timed.
    with ProcessPoolExecutor(max(1, len(clients))) as pool:
        plays, end = [pool.submit(play, client, seconds) for client in clients], time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(0.05)
            start = time.perf_counter()
            server.call(*chat(f"Hi {len(times)}"))
            times.append(1000 * (time.perf_counter() - start))
    played = [it.result() for it in plays]
    sent = sum(client.counts["hostile requests"] for client in played)
    print(
        f"{name:16} {sent:7} {len(times):6} {statistics.median(times):10.0f} {max(times):11.0f}", flush=True
    )
    faults = [fault for client in played for fault in client.faults]
    for fault in faults:
        print(f"FAILED: {fault}")
    return not faults and max(times) <= BUDGET_MS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for each row")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak_model.write(Path(folder, "model"))
        with serve(f"{folder}/model", "--device", "cpu", "--max-context", "2048") as server:
            rows = {"nothing": [], **{kind: [kind] for kind in KINDS}, "all": list(KINDS)}
            print("Beside           Hostile  Chats  Median ms  Slowest ms")
            passed = []
            for row, (name, kinds) in enumerate(rows.items()):
                idle = IDLE_CONNECTIONS // (CLIENTS_A_KIND * len(KINDS)) + 1 if name == "all" else 0
                seeded = enumerate(kinds * CLIENTS_A_KIND, 100 * row)
                clients = [Hostile(server.url, [kind], seed, idle=idle) for seed, kind in seeded]
                passed.append(measure(server, name, clients, args.seconds))
    sys.exit(0 if all(passed) else f"FAILED: a fault, or a chat of over {BUDGET_MS} ms")


if __name__ == "__main__":
    main()
