"""What the kernels' scripts share: where things are, and doing work on every core."""

import os
import subprocess
import sysconfig
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

GPU_CRATE = Path(__file__).resolve().parents[2] / "crates/gpu"
NVIDIA = Path(sysconfig.get_paths()["platlib"]) / "nvidia"

Item = TypeVar("Item")
Made = TypeVar("Made")


def on_every_core(work: Callable[[Item], Made], items: Iterable[Item]) -> list[Made]:
    # Only the cores that this process may use: each job is a compiler, with its memory.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(work, items))


def run(*command: str | Path) -> str:
    """Gives all that it printed, and ends the script with that if it fails."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"FAILED: {' '.join(map(str, command))}\n{done.stdout:.6000}")
    return done.stdout
