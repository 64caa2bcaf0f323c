"""Nodes, host memory and cluster files, through the command."""

import json

import pytest
from command import TINY, column, pipefit, plan, the_error, train

LAYOUT = ["--stages", 2, "--replicas", 2, "--micro-batches", 2]
RUN = [TINY, "--data", "synthetic", "--steps", 2, "--threads", 1, *LAYOUT]


def cluster_file(folder, name="cluster.json", encoding="utf-8", **contents):
    path = folder / name
    path.write_text(json.dumps(contents, ensure_ascii=False), encoding=encoding)
    return path


def test_a_file_plans_as_the_flags_do(tmp_path):
    node = {"count": 2, "devices": "2 \u00d7 k80", "host_memory": "12 GB"}
    path = cluster_file(tmp_path, "Zo\u00eb's rack", "utf-16", version=1, nodes=[node])
    expected = plan(TINY, "--devices", "2xK80", "--nodes", 2, "--host-memory", "12GB", *LAYOUT)
    assert len(expected["devices"]) == 4
    assert plan(TINY, "--devices", path, *LAYOUT) == expected


def test_the_network_counts(tmp_path):
    def seconds(network):
        path = cluster_file(tmp_path, nodes={"count": 4, "devices": "V100"}, network=network)
        return plan("gpt", "--devices", path, *LAYOUT)["step_seconds"]

    assert seconds("1GbE") > 2 * seconds("InfiniBand")


def test_a_given_host_memory_binds():
    needed = plan(TINY, "--devices", "K80")["host_bytes"]
    assert plan(TINY, "--devices", "K80", "--host-memory", f"{needed}B")["fits"]
    assert not plan(TINY, "--devices", "K80", "--host-memory", "1KiB", status=3)["fits"]


def test_nodes_train_as_threads_and_under_mpirun(tmp_path):
    kinds = {"slow": {"like": "cpu", "tflops": 0.01}}
    path = cluster_file(tmp_path, kinds=kinds, nodes={"count": 2, "devices": "2xslow:64MiB"})
    expected = column(train(tmp_path, *RUN, "--devices", "4xcpu:64MiB"), "loss")
    for flags, ranks in (([path], 4), (["2xcpu:64MiB", "--nodes", 2], None)):
        log = train(tmp_path, *RUN, "--devices", *flags, ranks=ranks)
        assert column(log, "loss") == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--devices", "absent.json"], "--devices absent.json: it cannot be read: No such file"),
        (["--devices", "/"], "Is a directory"),
        (["--devices", "/dev/zero"], "it is over 1.0 MiB"),
        (["--nodes", 2], "--nodes 2 repeats a list of devices"),
        (["--devices", "8xK80", "--nodes", 513], "over 4096 devices"),
        (["--host-memory", "512"], "--host-memory: '512' is not a memory size"),
    ],
)
def test_bad_devices_are_named(flags, message):
    assert message in the_error(pipefit("plan", TINY, *flags, status=2).stderr)


def test_a_kind_of_ones_own_may_be_called_gpu(tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text('{"kinds": {"gpu": {"like": "V100"}}, "nodes": [{"devices": "2xgpu:8GiB"}]}')
    assert [device["kind"] for device in plan("lenet", "--devices", path)["devices"]] == ["gpu"] * 2
