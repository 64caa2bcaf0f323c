"""Advice is true: its flags, appended to the command, do what it says."""

import json

import pytest
from command import pipefit, plan

GPT = "gpt:layers=4,width=128,heads=2,context=64"  # 13 MiB with its gradients and AdamW.
LARGE = "gpt:layers=6,width=2048,heads=16,context=512"  # 4.5 GiB.


def follow(job, status):
    """The report, and the report for each advice, by its flags."""
    words = job.split()
    report = plan(*words, status=status)
    followed = {}
    for advice in report["advice"]:
        followed[" ".join(advice["flags"])] = other = plan(*words, *advice["flags"])
        assert other["fits"]
        numbers = {"--batch", "--dim", "--norm-group", "--optimizer", "--momentum", "--precision"}
        assert advice["changes_numbers"] == bool(numbers & set(advice["flags"]))
    return report, followed


def value_of(flag, report):
    return next(advice["flags"][1] for advice in report["advice"] if advice["flags"][0] == flag)


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (
            f"{GPT} --devices cpu:10MiB --offload none",
            ["--offload auto", "--devices 2xcpu", "--devices cpu:1", "adafactor", "sgd"],
        ),
        (f"{GPT} --devices cpu:10MiB --host-memory 1MiB", ["--host-memory"]),
        (f"{GPT} --devices cpu:10MiB --host-memory 1MiB --offload none", ["auto --host-memory"]),
        (f"{GPT} --devices cpu:64KiB --host-memory 0", ["MiB --host-memory"]),
        (f"{GPT} --devices 2xcpu:9MiB --stages 1 --offload none", ["--stages 2"]),
        (f"{GPT} --devices cpu:6MiB --stages 1 --offload none", ["MiB --stages"]),
        (f"{GPT} --devices cpu:20MiB --micro-batches 1 --recompute none", ["--recompute auto"]),
        (f"{GPT} --devices cpu:9MiB --offload none --optimizer sgd --momentum 0.9", ["um 0"]),
        (f"{LARGE} --devices GTX1050 --nodes 2 --offload none", ["--nodes", "--devices"]),
        ("gpt:layers=1,context=4096 --devices cpu:16MiB,cpu:20MiB", ["--dim sequence=1.."]),
        ("resnet --devices cpu:200MiB --batch 512", ["--norm-group", "--batch"]),
    ],
)
@pytest.mark.slow
def test_every_advice_fits(job, expected):
    report, followed = follow(job, status=3)
    assert not report["fits"]
    assert report["shortfall_bytes"] > 0
    assert report["binding"]
    for part in expected:
        assert any(part in flags for flags in followed), list(followed)


def test_the_devices_are_the_fewest_and_the_batch_is_the_largest():
    job = [GPT, "--offload", "none", "--devices", "cpu:6MiB"]
    count = int(value_of("--devices", plan(*job, status=3)).split("x")[0])
    plan(*job, "--devices", f"{count - 1}xcpu:6MiB", status=3)

    job = [GPT, "--devices", "cpu:32MiB", "--micro-batches", 1, "--batch", 400]
    batch = int(value_of("--batch", plan(*job, status=3)))
    plan(*job, "--batch", batch + 1, status=3)


def test_changes_are_combined_if_no_one_is_enough():
    job = f"{GPT} --devices cpu:5MiB --offload none --recompute none --host-memory 1KiB"
    _, followed = follow(job, status=3)
    assert followed
    assert all(flags.count("--") > 1 for flags in followed)


@pytest.mark.parametrize("entries", [1, 2])
def test_a_cluster_file_gets_more_nodes(entries, tmp_path):
    path = tmp_path / "cluster.json"
    nodes = [{"devices": "GTX1050"}] * entries
    path.write_text(json.dumps({"format": "pipefit cluster", "version": 1, "nodes": nodes}))
    report, followed = follow(f"{LARGE} --devices {path} --offload none", status=3)
    assert any(flags.startswith("--nodes") for flags in followed) == (entries == 1)
    assert any("nodes" in advice["text"] for advice in report["hardware_advice"]) == (entries == 2)


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("resnet --devices 4xK80 --batch 256", "--norm-group 64"),
        (f"{LARGE} --devices GTX1050 --batch 2", "--devices"),
        (f"{LARGE} --devices 4xK80 --batch 4 --stages 4", "--batch 16"),
        (f"{LARGE} --devices K80 --recompute all", "--recompute auto"),
    ],
)
def test_a_slow_plan_gains_what_its_advice_says(job, expected):
    report, followed = follow(f"{job} --host-memory 64GiB", status=0)
    assert any(expected in flags for flags in followed), list(followed)
    for advice, other in zip(report["advice"], followed.values(), strict=True):
        gain = other["examples_per_second"] / report["examples_per_second"]
        assert gain == pytest.approx(advice["speedup"], rel=0.02)
        assert gain >= 1.1
        assert f"{gain:.1f}x as fast" in advice["text"]


def test_a_large_job_gains_at_least_what_its_advice_says():
    deep = "gpt:layers=64,width=512,heads=4,context=128"
    job = f"{deep} --devices 64xK80 --stages 16 --replicas 4 --batch 64"
    report, followed = follow(job, status=0)
    [advice] = report["advice"]
    assert advice["text"].endswith("or more")
    gain = followed["--batch 256"]["examples_per_second"] / report["examples_per_second"]
    assert gain >= 0.98 * advice["speedup"] > 1.1


def test_a_slow_network_is_named():
    report = plan(LARGE, "--devices", "H100", "--nodes", 4, "--batch", 8)
    [advice] = report["hardware_advice"]
    assert "InfiniBand" in advice["text"]
    assert advice["speedup"] > 1.1


def test_a_good_plan_gets_no_advice_and_training_asks_for_none():
    assert plan(LARGE, "--devices", "V100", "--batch", 32)["advice"] == []
    job = [GPT, "--devices", "cpu", "--recompute", "all"]
    assert "as fast" in pipefit("plan", *job).stdout
    assert "as fast" not in pipefit("train", *job, "--data", "synthetic", "--steps", 0).stderr
