"""Bad input gets one error that names the cause, and exit status 2."""

import subprocess

import pytest
from command import TINY, pipefit, the_error

CASES = {
    "": "give a command",
    "trian gpt": "Did you mean train?",
    "--verison": "Did you mean --version?",
    "plan": "MODEL is required",
    "plan gtp": "Did you mean gpt?",
    "plan gpt extra": "unexpected word 'extra'",
    "plan gpt --bacth 4": "Did you mean --batch?",
    "plan gpt --batch-size 4": "Did you mean --batch?",
    "plan gpt --devices cuda:0": "CUDA_VISIBLE_DEVICES",
    "plan gpt --batch": "--batch",
    "plan gpt --batch 0": "--batch must be a whole number",
    "plan gpt --batch 1.5": "not '1.5'",
    "plan gpt --lr nan": "--lr must be a number",
    "plan gpt --optimizer adamv": "Did you mean adam",
    "plan gpt --momentum 0.9": "--momentum goes with --optimizer sgd",
    "plan gpt --optimizer adafactor --momentum 0.9": "not with adafactor",
    "plan gpt --schedule fastest": "Choose from: auto, gpipe, 1f1b",
    "plan gpt:layer=2": "Did you mean layers?",
    "plan gpt:layers": "NAME=VALUE",
    "plan gpt:layers=0": "layers must be a whole number",
    "plan gpt:dropout=1": "below 1",
    "plan gpt:tied=2": "0 or 1",
    "plan gpt:heads=3": "multiple of heads=3",
    "plan gpt:width=1048576,layers=2000": "over 2^50",
    "plan gpt --dim sequence=257": "from 1 to 256",
    "plan gpt --dim sequnce=2": "Did you mean sequence?",
    "plan gpt --devices 2xK90": "Did you mean K80?",
    "plan gpt --devices 0xK80": "device count",
    "plan gpt --devices K80,": "a device is missing",
    "plan gpt --devices cpu:64": "not a memory size",
    "plan gpt --devices 2xcpu --stages 2 --replicas 2": "needs 4 devices",
    "plan gpt --devices 4xcpu --replicas 4 --batch 3": "more than the 3 examples",
    "plan gpt --micro-batches 17": "more than the 16 examples",
    "plan gpt:layers=1 --devices 64xcpu --stages 64": "can be cut into at most",
    "eval gpt": "--data is required",
    "eval gpt --data synthetic --lr 1": "has no flag --lr",
    "eval lenet --data synthetic --weights missing": "cannot open 'missing'",
    "train gpt --data synthetic --steps 1 --eval-every 2": "needs --eval-data",
    "train gpt --data synthetic --steps 1 --eval-data missing.txt": "--eval-data: ",
    "train gpt": "--data is required",
    "train gpt --data synthetic --out --no-shuffle": "--out needs a value",
    "train gpt --data synthetic --steps 1 --out o --log o/model.safetensors": "puts the weights",
    "train gpt --data missing.txt": "missing.txt",
    "train gpt --data synthetic": "give --steps",
    "train gpt --data synthetic --steps 1 --epochs 1": "excludes",
    "train gpt --data synthetic --steps 1 --out /dev/null/x": "/dev/null/x",
    "train gpt --data synthetic --steps 1 --log /dev/null/x": "/dev/null/x",
    "bench gpt:layers=200,width=16384 --devices cpu:100TiB": "but this host has",
}


@pytest.mark.parametrize("arguments", CASES)
def test_alone(arguments):
    result = pipefit(*arguments.split(), status=2)
    assert CASES[arguments] in the_error(result.stderr)
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--data synthetic --bacth 4", "--batch"),
        ("--data missing.txt", "missing.txt"),
        ("--data synthetic --steps 1 --devices 4xcpu", "mpirun -np 4"),
        ("--data synthetic --steps 1 --out /dev/null/x", "/dev/null/x"),
    ],
)
def test_under_mpirun(arguments, cause):
    assert cause in the_error(pipefit("train", TINY, *arguments.split(), ranks=3, status=2).stderr)


@pytest.mark.parametrize(
    "other", [["--data", "missing.txt"], ["--batch", "8"], ["--lr", "0.5"], ["--steps", "2"]]
)
def test_ranks_that_were_given_different_jobs(other):
    rank = ["-np", "1", "pipefit", "train", TINY, "--data", "synthetic", "--steps", "1"]
    command = ["mpirun", *rank, ":", *rank, *other]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 2
    assert "rank 1" in the_error(result.stderr)


def test_the_log_never_overwrites_the_data(tmp_path):
    data = tmp_path / "data.txt"
    data.write_text("precious " * 100)
    result = pipefit("train", TINY, "--data", data, "--log", data, status=2)
    assert "would write into the data" in the_error(result.stderr)
    assert data.read_text() == "precious " * 100
