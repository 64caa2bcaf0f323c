"""Running the cases."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from benchmarks.cases import Case

FOLDER = Path(__file__).parent
MIB = 1 << 20


@dataclass(frozen=True)
class Reading:
    step_seconds: float
    examples_per_second: float
    peak_rss_bytes: list[int]  # By process.
    # Only `pipefit bench` has the rest.
    predicted_step_seconds: float | None = None
    bubble: float | None = None
    predicted_bubble: float | None = None
    flops: float | None = None
    layout: str | None = None


@dataclass(frozen=True)
class Round:
    readings: dict[str, Reading]
    limit: float  # FLOP/s of all the devices at their best matrix product.


def last_json(command: Sequence[str]) -> Any:
    """Libraries may print before the result does."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{result.stderr}error: exit status {result.returncode}: {shlex.join(command)}")
    return json.loads(result.stdout[result.stdout.rfind("\n{") + 1 :])


def run_script(name: str, *arguments: str) -> Any:
    return last_json([sys.executable, str(FOLDER / name), *arguments])


def use_two_devices() -> int:
    """Keeps all that is started later to two GPUs or else two cores. Returns the GPUs."""
    count = "import json, torch; print(json.dumps({'gpus': torch.cuda.device_count()}))"
    gpus: int = min(2, last_json([sys.executable, "-c", count])["gpus"])
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible[:gpus])
    else:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    return gpus


def measure(case: Case, steps: int) -> Reading:
    program, *arguments = shlex.split(f"{case.command} --steps {steps}")
    is_script = program.endswith(".py")
    result = run_script(program, *arguments) if is_script else last_json([program, *arguments])
    if "median_step_ms" in result:
        seconds = result["median_step_ms"] / 1000
        peaks = [MIB * n for n in result["peak_rss_mib_per_rank"]]
        return Reading(seconds, result["batch"] / seconds, peaks)
    if "schedule" in result:
        result["layout"] = "{stages} x {replicas} x {micro_batches}".format(**result)
        result["layout"] += f" {result['schedule']}" * (result["stages"] > 1)
    return Reading(**{f.name: result[f.name] for f in fields(Reading) if f.name in result})


def matmul_limit(gpus: int) -> float:
    """On the CPU that is oneDNN's rate, which PyTorch's library may not reach."""
    if gpus:
        return float(gpus * run_script("torch_peer.py", "--limit")["flops"])
    flags = ["--benchmark_filter=^limit/", "--benchmark_format=json"]
    results = last_json(["pipefit_micro", *flags])["benchmarks"]
    return float(max(result["flops"] for result in results))


def measure_rounds(cases: Sequence[Case], rounds: int, steps: int, gpus: int) -> list[Round]:
    # One calibration serves all layouts of a job, and must not be from another day.
    calibrations = {
        (case.model, case.command.split()[0], "--precision" in case.command): case
        for case in cases
        if "--calibrate" in case.command
    }
    for case in calibrations.values():
        print(f"calibrating for {case.name}", file=sys.stderr)
        measure(Case(case.name, f"{case.command} --recalibrate"), 1)

    done = []
    for index in range(rounds):
        readings = {}
        # Alternate the direction, so that a drift in load does not favour the early cases.
        for case in reversed(cases) if index % 2 else cases:
            print(f"round {index + 1} of {rounds}: {case.name}", file=sys.stderr)
            readings[case.name] = measure(case, steps)
        done.append(Round(readings, matmul_limit(gpus)))
    return done
