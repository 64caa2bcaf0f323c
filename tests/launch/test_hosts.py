"""Four ranks on two hosts, over TCP."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from command import TINY, column, run_to_end, train
from jobs_under_way import Job, logged

TWO_HOSTS = [
    "unshare",
    "--map-root-user",
    "--net",
    "--uts",
    Path(__file__).with_name("two_hosts.sh"),
]
JOB = [TINY + ",dropout=0.1,tied=1", "--data", "synthetic", "--batch", 6]


@pytest.fixture
def on_two_hosts(tmp_path):
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("two hosts need unshare, nsenter and ip")
    if refusal := subprocess.run(TWO_HOSTS, capture_output=True, text=True, check=False).stderr:
        pytest.skip(f"this user may not make network namespaces: {refusal}")
    nodes = [{"devices": "2xcpu:64MiB"}, {"devices": "cpu:32MiB,cpu:1GiB"}]
    (tmp_path / "cluster.json").write_text(json.dumps({"version": 1, "nodes": nodes}))

    def command(*flags, ranks=4):
        layout = ["--devices", "cluster.json", "--stages", 2, "--replicas", 2, "--threads", 1]
        run = ["--log", "log.jsonl", "--out", "run", *flags]
        launcher = [*TWO_HOSTS, "-np", ranks, shutil.which("pipefit")]
        return list(map(str, [*launcher, "train", *JOB, *layout, *run]))

    return command


def test_they_train_to_the_losses_of_one_device_and_resume(on_two_hosts, tmp_path):
    expected = train(tmp_path / "one", *JOB, "--devices", "cpu", "--steps", 8)
    run_to_end(on_two_hosts("--steps", 4), cwd=tmp_path)
    run_to_end(on_two_hosts("--steps", 8, "--resume"), cwd=tmp_path)
    log = logged(tmp_path / "log.jsonl")
    assert column(log, "loss") == pytest.approx(column(expected, "loss"), rel=1e-5)


@pytest.mark.slow
def test_a_cut_link_ends_the_job(on_two_hosts, tmp_path):
    with Job(on_two_hosts("--steps", 10**9, "--timeout", 3), cwd=tmp_path) as job:
        job.wait_for_steps(tmp_path / "log.jsonl", 5)
        (tmp_path / "cut").touch()
        start = time.monotonic()
        assert job.end() != 0
        assert time.monotonic() - start < 30
        said = job.output()
    assert re.search(r"error: rank 3 on host beta .* no heartbeat for 3 s.* link to it", said), said


def test_a_rank_that_dies_on_the_other_host_is_named(on_two_hosts, tmp_path):
    with Job(on_two_hosts("--steps", 10**9), cwd=tmp_path) as job:
        job.wait_for_steps(tmp_path / "log.jsonl", 5)
        os.kill(job.rank(3), signal.SIGKILL)
        assert job.end() != 0
        assert re.search(r"error: rank 3 on host beta .* has died", job.output()), job.output()


def test_a_rank_that_dies_alone_on_its_host_is_named(on_two_hosts, tmp_path):
    layout = ["--devices", "3xcpu:64MiB", "--stages", 3, "--replicas", 1]
    with Job(on_two_hosts("--steps", 10**9, *layout, ranks=3), cwd=tmp_path) as job:
        job.wait_for_steps(tmp_path / "log.jsonl", 5)
        os.kill(job.rank(2), signal.SIGKILL)
        assert job.end() != 0
        errors = re.findall("error: .*", job.output())
        assert len(errors) == 1, job.output()
        assert re.match(r"error: rank 2 on host beta .* has died. It was in \w", errors[0])


def test_a_rank_alone_on_its_host_ends_a_run_in_silence(on_two_hosts, tmp_path):
    layout = ["--devices", "3xcpu:64MiB", "--stages", 3, "--replicas", 1]
    with Job(on_two_hosts("--steps", 50, *layout, ranks=3), cwd=tmp_path) as job:
        assert job.end() == 0
        assert "error" not in job.output()
