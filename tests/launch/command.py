"""Runs the pipefit command as a user would."""

import json
import subprocess

MIB = 2**20
TINY = "gpt:layers=4,width=32,heads=2,context=16"


def command_line(*arguments, ranks=None):
    launcher = ["mpirun", "-np", str(ranks)] if ranks else []
    return [*launcher, "pipefit", *map(str, arguments)]


def run_to_end(command, status=0, **options):
    result = subprocess.run(
        command,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        timeout=280,
        check=False,
        **options,
    )
    assert result.returncode == status, result.stderr
    return result


def pipefit(*arguments, ranks=None, status=0):
    return run_to_end(command_line(*arguments, ranks=ranks), status)


def plan(*arguments, status=0):
    return json.loads(pipefit("plan", *arguments, "--json", status=status).stdout)


def evaluate(*arguments, ranks=None):
    return json.loads(pipefit("eval", *arguments, "--json", ranks=ranks).stdout)


def train(folder, *arguments, ranks=None):
    """Returns the log's lines. The weights are in folder/model.safetensors."""
    log = folder / "log.jsonl"
    anew = [] if "--resume" in arguments else ["--overwrite"]
    pipefit("train", *arguments, "--log", log, "--out", folder, *anew, ranks=ranks)
    return [json.loads(line) for line in log.read_text().splitlines()]


def column(log, name):
    return [line[name] for line in log]


def the_error(stderr):
    # Open MPI ends its notices with a null byte.
    [line] = [line for line in stderr.replace("\0", "").splitlines() if line.startswith("error: ")]
    return line
