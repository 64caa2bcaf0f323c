"""Ranks that die, freeze or disagree. The time limits are those that users are promised."""

import os
import re
import signal
import socket
import time

import pytest
from command import TINY, command_line, run_to_end, the_error
from jobs_under_way import Job, logged
from safetensors.numpy import save_file

JOB = [TINY, "--data", "synthetic", "--devices", "3xcpu", "--stages", 3, "--steps", 10**9]


def started(tmp_path, *flags):
    log = tmp_path / "log.jsonl"
    job = Job(command_line("train", *JOB, "--log", log, *flags, ranks=3))
    try:
        job.wait_for_steps(log, 30)
    except BaseException:
        job.kill()
        raise
    return job


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    ("number", "fate", "seconds"),
    [(signal.SIGKILL, "has died", 5), (signal.SIGSTOP, "has sent no heartbeat for 3 s", 3 + 5)],
)
def test_a_dead_or_frozen_rank_is_named_and_ends_the_job(rank, number, fate, seconds, tmp_path):
    with started(tmp_path, "--timeout", 3, "--out", tmp_path) as job:
        process, start = job.rank(rank), time.monotonic()
        os.kill(process, number)
        assert job.end() != 0
        assert time.monotonic() - start < seconds
        error = the_error(job.output())
    assert f"rank {rank} on host {socket.gethostname()} (process {process}) {fate}" in error
    assert re.search(r"It was in (step \d+, (task \w|loading)|a pause between steps)", error)


def test_a_job_that_is_suspended_as_a_whole_goes_on(tmp_path):
    with started(tmp_path, "--timeout", 2) as job:
        job.send(signal.SIGSTOP)
        time.sleep(2.5)
        steps = len(logged(tmp_path / "log.jsonl"))
        job.send(signal.SIGCONT)
        job.wait_for_steps(tmp_path / "log.jsonl", steps + 30)


def test_a_slow_rank_is_no_failure(tmp_path):
    os.mkfifo(tmp_path / "log")  # Rank 0 waits in open() until it is read.
    flags = ["--steps", 2, "--timeout", 1.5, "--log", tmp_path / "log"]
    with Job(command_line("train", *JOB, *flags, ranks=3)) as job:
        time.sleep(4)
        assert job.process.poll() is None, job.output()
        assert len((tmp_path / "log").read_text().splitlines()) == 2
        assert job.end() == 0, job.output()


def test_a_fault_that_several_ranks_find_is_reported_once(toy):
    toy.data.write_text(toy.data.read_text() + '{"input_ids": [1, 11], "labels": [1, 2]}\n')
    job = [toy.folder, "--data", toy.data, "--batch", 4, "--devices", "3xcpu", "--stages", 3]
    result = run_to_end(command_line("train", *job, ranks=3), status=2)
    assert "line 24" in the_error(result.stderr)


def two_ranks(first, second):
    command = [*command_line(*first, ranks=1), ":", *command_line(*second, ranks=1)[1:]]
    return the_error(run_to_end(command, status=2).stderr)


def test_ranks_that_differ_are_caught_at_the_start(text, toy, tmp_path):
    other = tmp_path / "other.txt"
    other.write_bytes(text.read_bytes().replace(b"object", b"OBJECT", 1))
    rest = ["--data", text, "--devices", "2xcpu", "--steps", 2]
    job = ["train", TINY, *rest]
    for second, cause in [
        ([*job, "--lr", 0.5], "rank 1 has --lr 0.5, but rank 0 has --lr 0.001"),
        ([*job, "--data", other], "rank 1 has --data of"),
        ([*job, "--out", tmp_path], "rank 1 has --out on"),
        ([*job, "--stages", 2, "--micro-batches", 3], "rank 1 differs from rank 0 in its plan"),
        (["train", TINY + ",heads=4", *rest], "rank 1 has the model"),
        (["eval", TINY, "--data", text], "rank 1 has the command eval"),
    ]:
        assert cause in two_ranks(job, second)

    weights = tmp_path / "other.safetensors"
    save_file(
        {name: value[::-1].copy() if value.ndim else value for name, value in toy.state.items()},
        weights,
    )
    job = ["train", toy.folder, "--data", toy.data, "--devices", "2xcpu"]
    assert "in its weights" in two_ranks(job, [*job, "--weights", weights])
