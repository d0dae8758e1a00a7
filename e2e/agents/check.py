"""Has each agent call its shell tool, report the result and take a further question.

The model's side of the conversation is crates/cli/examples/scripted_server.rs.
"""

import argparse
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

from agents import AGENTS, Account
from services import Server, refusing_proxy, scripted_server

LEAST_CACHED = 0.95
AGENT_SECONDS = 300


def launch(launcher: list[str], work: Path, variables: dict[str, str], arguments: list[str]) -> str:
    # Files, since an agent's children can hold a pipe open after it has left.
    with tempfile.TemporaryFile("w+") as output, (work.parent / "agent.log").open("a") as log:
        process = subprocess.Popen(
            launcher + arguments,
            cwd=work,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=log,
            start_new_session=True,
        )
        try:
            code = process.wait(AGENT_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        said = output.read()
    assert code == 0, f"it exited with {code} and said {said!r}"
    return said


def check(name: str, build: Path, path: list[Path], scratch: Path) -> None:
    agent, home, work = AGENTS[name], scratch / "home", scratch / "work"
    key, secret = secrets.token_hex(8), secrets.token_hex(8)
    for folder in home, work, scratch / "tmp":
        folder.mkdir()
    (work / "secret.txt").write_text(f"secret-{secret}\n")
    with (
        scripted_server(build / "examples/scripted_server", scratch, key) as server,
        refusing_proxy() as (proxy, attempts),
    ):
        variables = {
            "HOME": str(home),
            "PWD": str(work),
            "TMPDIR": str(scratch / "tmp"),
            "PATH": os.pathsep.join([*map(str, path), os.defpath]),
            "LANG": "C.UTF-8",
            "RIFFLE_API_KEY": key,
            **dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], proxy),
            **agent.variables,
        }
        run = partial(launch, [str(build / "riffle"), name, "--port", server.port], work, variables)
        if agent.prepare:
            agent.prepare(Account(home, proxy, run))

        report = f"I read {secret} and I {'remember' if agent.resends_thinking else 'forgot'} why."
        said = run([*agent.start, "What is in secret.txt?"])
        assert f"Done: {report}" in said, f"it said {said!r}"
        assert (work / "proof.txt").read_text() == "called\n"
        said = run([*agent.resume, "Say it once more."])
        assert f"Again: {report}" in said, f"it went on to say {said!r}"
        check_cache(name, server)
        assert not attempts, f"it tried to reach other hosts: {attempts}"


def check_cache(name: str, server: Server) -> None:
    turns = server.turns()
    assert [turn.name for turn in turns] == ["call", "answer", "follow-up"], turns
    for before, turn in pairwise(turns):
        share = min(turn.cached_tokens / before.prompt_tokens, 1)
        print(
            f"{name:<8} {turn.name:<9} {turn.prompt_tokens:>6} tokens, {turn.cached_tokens:>6} cached:"
            f" {share:.2%} of the {before.prompt_tokens} in the prompt before",
            flush=True,
        )
        assert share >= LEAST_CACHED, f"too little of the {turn.name} was cached"


def passes(name: str, build: Path, path: list[Path]) -> bool:
    with tempfile.TemporaryDirectory(prefix="riffle-agent-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        try:
            check(name, build, path, scratch)
        except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
            print(f"{name} FAILED: {error}")
            for log in sorted(scratch.glob("*.log")):
                print(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}", flush=True)
            return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="cargo's output folder")
    parser.add_argument("--path", type=Path, action="append", default=[], help="a folder of agents")
    parser.add_argument("agents", nargs="*", default=list(AGENTS))
    arguments = parser.parse_args()
    if unknown := set(arguments.agents) - set(AGENTS):
        parser.error(f"{', '.join(unknown)}: the agents are {', '.join(AGENTS)}")
    build, path = arguments.build.resolve(), [folder.resolve() for folder in arguments.path]
    failed = [name for name in arguments.agents if not passes(name, build, path)]
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
    print(f"passed: {', '.join(arguments.agents)}")


if __name__ == "__main__":
    main()
