"""A short soak. The script makes the checks, and its documentation lists them."""

import os
import subprocess
import sys
from pathlib import Path

SOAK = Path(__file__).parent.parent / "scripts/soak.py"


def test_sixteen_clients_under_tight_memory():
    command = [sys.executable, SOAK, "--minutes", "0.2", "--conversations", "30"]
    # glibc's arenas keep a few MiB for each new thread, which a run this short cannot tell from a leak.
    environment = os.environ | {"MALLOC_ARENA_MAX": "1"}
    run = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (run.returncode, run.stdout.splitlines()[-1:]) == (0, ["Passed"]), run.stdout + run.stderr
