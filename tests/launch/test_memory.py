"""The plan's memory is the memory that a run takes."""

import json
import subprocess
import sys

import pytest
from command import MIB, plan
from safetensors import safe_open

# Runs a rank, and writes down the most memory that it had.
WRAPPER = """
import os, pathlib, resource, subprocess, sys
status = subprocess.call(sys.argv[2:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
pathlib.Path(sys.argv[1], os.environ.get("OMPI_COMM_WORLD_RANK", "0")).write_text(str(peak))
sys.exit(status)
"""


def peaks_of(folder, launcher, *arguments):
    folder.mkdir()
    command = [*launcher, sys.executable, "-c", WRAPPER, folder, "pipefit", *arguments]
    subprocess.run(list(map(str, command)), check=True, timeout=280, stdin=subprocess.DEVNULL)
    return [json.loads(path.read_text()) for path in sorted(folder.iterdir())]


@pytest.mark.slow
def test_no_rank_holds_more_than_its_stage_even_to_save(text, tmp_path):
    job = ["gpt:layers=20,width=768", "--devices", "4xcpu", "--stages", 4, "--batch", 4]
    job += ["--dim", "sequence=32"]
    run = ["--data", text, "--steps", 1, "--out", tmp_path / "out"]
    peaks = peaks_of(tmp_path / "peaks", ["mpirun", "-np", 4], "train", *job, *run)

    report = plan(*job)
    assert len(peaks) == 4
    for peak, device in zip(peaks, report["devices"], strict=True):
        assert device["weight_bytes"] > 100 * MIB, "another stage's weights would show"
        assert peak <= device["arena_bytes"] + device["host_bytes"] + 100 * MIB
        assert peak >= 0.9 * device["arena_bytes"]
    with safe_open(tmp_path / "out" / "model.safetensors", "numpy") as file:
        tensors = [file.get_tensor(name) for name in file.keys()]  # noqa: SIM118
    assert sum(tensor.size for tensor in tensors) == report["parameters"]
    assert all(tensor.any() for tensor in tensors)


def test_a_run_with_streaming_and_tiles_stays_within_its_plan(tmp_path):
    job = ["gpt:layers=4,width=768,vocab=32000", "--devices", "cpu:48MiB", "--batch", 1]
    run = ["--data", "synthetic", "--steps", 2]
    [peak] = peaks_of(tmp_path / "peaks", [], "train", *job, *run)

    report = plan(*job)
    [device] = report["devices"]
    assert report["tiles"] > 1
    assert device["host_bytes"] > 20 * device["arena_bytes"]
    assert peak <= device["arena_bytes"] + device["host_bytes"] + 100 * MIB


def test_planning_allocates_no_weights(tmp_path):
    model = "gpt:layers=48,width=1600,heads=25,vocab=50257,context=1024"
    [peak] = peaks_of(tmp_path / "peaks", [], "plan", model, "--devices", "8xK80", "--batch", 32)
    assert peak < 150 * MIB


def test_the_arena_does_not_grow_with_the_micro_batches():
    def arenas(count, schedule="1f1b", budget="64MiB"):
        layout = ["--devices", f"4xcpu:{budget}", "--stages", 4, "--micro-batches", count]
        layout += ["--schedule", schedule]
        return [d["arena_bytes"] for d in plan("gpt", "--batch", count, *layout)["devices"]]

    assert arenas(8) == arenas(32) == arenas(512)
    assert max(arenas(512, "zb-v", "1GiB")) <= max(arenas(8, "zb-v", "1GiB"))
