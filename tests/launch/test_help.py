import re
import shlex

import pytest
from command import pipefit

COMMANDS = ["plan", "train", "distill", "eval", "bench", "simulate", "doctor"]


def test_the_help_lists_these_commands():
    listed = pipefit("--help").stdout.lower().split("subcommands:")[1]
    assert re.findall(r"(?m)^  (\w+) ", listed) == COMMANDS


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_each_help_has_an_example_whose_flags_exist(command):
    words = shlex.split(pipefit(*command.split(), "--help").stdout.splitlines()[-1])
    shown = words[words.index("pipefit") + 1]
    assert shown == (command or "plan")
    known = pipefit(shown, "--help").stdout.split("Example:")[0].split()
    assert {word for word in words if word.startswith("--")} <= set(known)


def test_the_version_names_the_back_ends_and_their_libraries():
    first, *others = pipefit("--version").stdout.splitlines()
    assert re.fullmatch(r"pipefit \d+\.\d+\.\d+", first)
    found = dict(re.split(r"  +", line.strip(), maxsplit=1) for line in others)
    assert {"CPU kernels", "MPI", "CUDA", "images", "zlib"} <= found.keys()
    assert re.search(r"oneDNN \d", found["CPU kernels"])
    assert re.search(r"MPI v?\d", found["MPI"])
