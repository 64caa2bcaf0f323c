"""Naming a model, where its weights come from, and the flags that change it."""

import json
import subprocess
import sys

import numpy as np
import pytest
from command import MIB, TINY, evaluate, pipefit, plan, the_error, train
from safetensors.numpy import load_file, save_file
from toy_folder import HEAD, SQUARES, TABLE, Toy


def error_of(*arguments):
    result = pipefit(*arguments, status=2)
    the_error(result.stderr)
    return result.stderr


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_ways_to_name_a_folder(toy, monkeypatch):
    monkeypatch.chdir(toy.folder)
    for name in (".", "graph.json", "../toy/", toy.folder / "graph.json"):
        assert plan(name)["parameters"] == 11 * 8 + 4 * 8 * 8


def test_a_folder_that_is_named_like_a_builtin(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builtin = plan("lenet")["parameters"]
    toy.folder.rename("lenet")
    result = pipefit("plan", "lenet", "--json")
    assert json.loads(result.stdout)["parameters"] != builtin
    assert "write `lenet:`" in result.stderr
    assert plan("lenet:")["parameters"] == builtin
    (tmp_path / "lenet" / "graph.json").unlink()
    assert plan("lenet")["parameters"] == builtin


def test_what_is_not_a_model_folder(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Did you mean toy?" in error_of("plan", "tooy")
    assert "Did you mean ./toy?" in error_of("plan", "./tyo/")
    assert "give this file as --weights" in error_of("plan", "toy/model.safetensors")
    (toy.folder / "graph.json").write_text("{")
    assert "toy/graph.json" in error_of("plan", "toy")
    (toy.folder / "graph.json").unlink()
    assert "add --weights toy" in error_of("plan", "toy")
    (toy.folder / "config.json").write_text("{}")
    assert "Hugging Face" in error_of("plan", "toy")


def test_a_folder_without_weights_is_planned_and_runs_only_with_some(toy, tmp_path):
    weights = (toy.folder / "model.safetensors").rename(tmp_path / "w.safetensors")
    assert plan(toy.folder)["fits"]
    for command in (["train", "--data", toy.data], ["eval", "--data", toy.data], ["bench"]):
        assert "give --weights" in error_of(*command, toy.folder)
        pipefit(*command, toy.folder, "--weights", weights)
    (toy.folder / "constants.safetensors").unlink()
    assert "constants.safetensors' is missing" in error_of(
        "bench", toy.folder, "--weights", weights
    )


def test_all_faults_of_the_weights_are_given_at_once(toy):
    state = {**toy.state, HEAD: toy.state[TABLE] + 1, SQUARES[1]: np.zeros((8, 9), np.float16)}
    state["layer.0"] = state.pop(SQUARES[0])
    state[SQUARES[2]] = np.zeros((8, 8), np.int8)
    save_file(state, toy.folder / "model.safetensors")
    error = error_of("train", toy.folder, "--data", toy.data)
    assert f"{SQUARES[0]} is missing" in error
    assert f"{SQUARES[1]} is F16[8, 9], but the model's is float32[8, 8]" in error
    assert f"{SQUARES[2]} is I8[8, 8]" in error
    assert f"{TABLE} and {HEAD} differ" in error
    assert "layer.0" in error


def test_weights_in_shards_of_half_precision_under_another_tied_name(toy, tmp_path):
    state = {name: toy.state[name].astype(np.float16) for name in [TABLE, *SQUARES]}
    shards = {
        "1.safetensors": {HEAD: state[TABLE], "extra": np.zeros(1)},
        "2.safetensors": {name: state[name] for name in SQUARES},
    }
    for file, tensors in shards.items():
        save_file(tensors, tmp_path / file)
    index = {"weight_map": {name: file for file, tensors in shards.items() for name in tensors}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))

    job = ["eval", toy.folder, "--data", toy.data, "--weights", tmp_path]
    result = pipefit(*job, "--json")
    assert json.loads(result.stdout) == pytest.approx(toy.evaluation(state), rel=1e-5)
    assert "Ignoring 1 tensor" in result.stderr
    (tmp_path / "2.safetensors").unlink()
    assert "2.safetensors" in error_of(*job)


def test_weights_without_the_outermost_module(toy):
    state = {name.removeprefix("body."): toy.state[name] for name in [TABLE, *SQUARES]}
    save_file(state, toy.folder / "model.safetensors")
    assert evaluate(toy.folder, "--data", toy.data) == pytest.approx(toy.evaluation(), rel=1e-5)


def test_a_run_never_overwrites_what_it_starts_from(toy, tmp_path):
    other = tmp_path / "other"
    job = ["train", toy.folder, "--data", toy.data, "--steps", 1]
    pipefit(*job, "--out", other)
    (tmp_path / "link").symlink_to(toy.folder)
    before = contents_of(toy.folder), contents_of(other)
    for flags in (
        ["--out", f"{tmp_path}/link/"],
        ["--weights", other, "--out", toy.folder],
        ["--weights", other, "--out", other],
        ["--log", toy.folder / "graph.json"],
        ["--log", toy.folder / "constants.safetensors"],
    ):
        assert "the model" in error_of(*job, *flags)
    builtin = ["train", TINY, "--data", "synthetic", "--steps", 1]
    assert "graph.json" in error_of(*builtin, "--out", other)
    assert (contents_of(toy.folder), contents_of(other)) == before

    diverging = ["--steps", 9, "--optimizer", "sgd", "--lr", 1e39]
    pipefit(*job, *diverging, "--out", other, "--overwrite", status=1)
    assert contents_of(other) == {k: v for k, v in before[1].items() if k.parent == other}


# Runs a rank, and writes down how many bytes it read. A child's count goes to its parent.
WRAPPER = """
import os, pathlib, subprocess, sys
def read(): return int(pathlib.Path("/proc/self/io").read_text().split()[1])
before = read()
status = subprocess.call(sys.argv[2:])
pathlib.Path(sys.argv[1], os.environ["OMPI_COMM_WORLD_RANK"]).write_text(str(read() - before))
sys.exit(status)
"""


def test_each_rank_reads_only_its_own_weights(tmp_path):
    toy = Toy(tmp_path / "toy", width=1024)
    job = [toy.folder, "--devices", "2xcpu", "--stages", 2]
    command = ["mpirun", "-np", 2, sys.executable, "-c", WRAPPER, tmp_path, "pipefit", "train"]
    command += [*job, "--data", toy.data, "--steps", 0]
    subprocess.run(list(map(str, command)), check=True, timeout=280, stdin=subprocess.DEVNULL)
    for rank, device in enumerate(plan(*job)["devices"]):
        read = int((tmp_path / str(rank)).read_text())
        assert device["weight_bytes"] > 4 * MIB, "the other stage's weights would show"
        assert 0.9 * device["weight_bytes"] < read < device["weight_bytes"] + 2 * MIB


@pytest.mark.parametrize(
    ("globs", "trained"),
    [
        (["body.layers"], [TABLE]),
        (["head", "*.[01].weight"], SQUARES[2:]),
        (["[b]ody.layers.[01]"], [TABLE, *SQUARES[2:]]),
        (["body.layers.3.", TABLE], SQUARES[:3]),
    ],
)
def test_frozen_weights_stay_as_they_are(globs, trained, toy, tmp_path):
    flags = [word for glob in globs for word in ("--freeze", glob)]
    train(tmp_path / "out", *flags, toy.folder, "--data", toy.data, "--steps", 2)
    state = load_file(tmp_path / "out" / "model.safetensors")
    changed = [name for name in [TABLE, *SQUARES] if (state[name] != toy.state[name]).any()]
    assert changed == trained
    assert json.loads((tmp_path / "out" / "graph.json").read_text()) == toy.graph


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--freeze body.layer", "Did you mean body.layers?"),
        ("--freeze layers", "Did you mean '*.layers'?"),
        ("--freeze steps", "is a buffer"),
        ("--freeze decoder", "The outermost names are body, head,"),
        ("--freeze *", "nothing of toy to train"),
        ("--dim length=1..9", "from 2 to 64"),
        ("--dim length=4,65", "from 2 to 64"),
        ("--dim length=9..4", "smaller size first"),
        ("--dim length=4..", "MIN..MAX"),
        ("--dim length=4,,5", "MIN..MAX"),
    ],
)
def test_bad_globs_and_sizes(flags, cause, toy):
    assert cause in error_of("plan", toy.folder, *flags.split())


def test_the_sizes_of_a_dimension(toy):
    assert plan(toy.folder)["dims"] == {"length": [2, 9]}
    assert plan(toy.folder, "--dim", "length=4..30", "--dim", "length=5")["dims"]["length"] == [
        5,
        5,
    ]
    assert "length 4,12,20" in pipefit("plan", toy.folder, "--dim", "length=20,4,12,4").stdout
    for sizes in ("9", "3..40", "20,4,12"):
        result = evaluate(toy.folder, "--data", toy.data, "--batch", 2, "--dim", f"length={sizes}")
        assert result == pytest.approx(toy.evaluation(), rel=1e-5)
