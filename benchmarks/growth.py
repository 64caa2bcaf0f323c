"""Time and memory of whole runs, when one size of the job grows tenfold."""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.readings import MIB
from benchmarks.summary import aligned

SMALL = "gpt:layers={},width=32,heads=2,context=16"
REPEATS = 3


def records(folder: Path, count: int) -> str:
    dice = random.Random(0)
    lines = [json.dumps({"input_ids": dice.choices(range(256), k=17)}) + "\n" for _ in range(100)]
    path = folder / f"{count}.jsonl"
    with path.open("w") as file:
        file.writelines(lines[index % 100] for index in range(count))
    return str(path)


def cost_of(command: list[str]) -> tuple[float, int]:
    """Seconds, and peak resident bytes. The peak from wait() would include this process's."""
    with tempfile.TemporaryFile("w+") as said:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(["pipefit", *command], stdout=said, stderr=said)
        while process.poll() is None:
            if found := re.search(
                r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
            ):
                peak = int(found[1]) * 1024
            time.sleep(0.002)
        if process.returncode != 0:
            said.seek(0)
            sys.exit(said.read())
        return time.perf_counter() - start, peak


def growth_table() -> str:
    rows = [["what grows", "from", "seconds", "", "peak MiB", ""]]
    with tempfile.TemporaryDirectory() as folder:

        def train(layers: int = 4, data: str = "synthetic", count: int = 8) -> list[str]:
            job = ["train", SMALL.format(layers), "--data", data, "--batch", str(count)]
            layout = ["--devices=2xcpu", "--stages=2", f"--micro-batches={count}"]
            return [*job, *layout, "--steps=20", "--out", f"{folder}/run", "--overwrite"]

        def plan(layers: int = 24, count: int = 32) -> list[str]:
            job = ["plan", f"gpt:layers={layers},width=512", f"--batch={count}"]
            return [*job, "--devices=8xV100", "--stages=8", f"--micro-batches={count}"]

        cases: list[tuple[str, int, Callable[[int], list[str]]]] = [
            ("train: records", 200_000, lambda n: train(data=records(Path(folder), n))),
            ("train: layers", 24, lambda n: train(layers=n)),
            ("train: micro-batches", 32, lambda n: train(count=n)),
            ("plan: layers", 24, lambda n: plan(layers=n)),
            ("plan: micro-batches", 32, lambda n: plan(count=n)),
        ]
        for name, size, command in cases:
            (short, small), (long, large) = (
                min(map(cost_of, [command(n)] * REPEATS)) for n in (size, 10 * size)
            )
            seconds = [f"{short:.2f} to {long:.2f}", f"{long / short:.1f}x"]
            memory = [f"{small // MIB} to {large // MIB}", f"{large / small:.1f}x"]
            rows.append([name, str(size), *seconds, *memory])
    return aligned(rows)
