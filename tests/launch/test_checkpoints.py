"""Saving and resuming, and the folder of a run."""

import json
import os
import shutil
import signal
import zlib

import numpy as np
import pytest
from command import TINY, column, command_line, pipefit, run_to_end, the_error, train
from jobs_under_way import Job, logged
from safetensors.numpy import load_file

GPT = [TINY + ",dropout=0.1,tied=1", "--batch", 6, "--clip", 1, "--warmup", 4]
RESNET = ["resnet:size=16,width=2", "--batch", 8, "--norm-group", 2, "--data", "synthetic"]
QUICK = [TINY, "--data", "synthetic", "--batch", 2]
ONE = ["--devices", "cpu"]
TWO_BY_TWO = ["--devices", "4xcpu", "--stages", 2, "--replicas", 2]


def saved(folder):
    return sorted(path.name for path in (folder / "checkpoints").iterdir())


def names(*steps):
    return [f"step-{step:08}" for step in steps]


def checkpoint(folder, step):
    return folder / "checkpoints" / names(step)[0]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def numbers(log):
    return [{k: v for k, v in line.items() if k != "seconds"} for line in log]


@pytest.mark.parametrize(
    ("job", "ranks"),
    [
        ([*GPT, *TWO_BY_TWO], 4),
        ([*GPT, *ONE, "--optimizer", "adafactor", "--precision", "fp16"], None),
        ([*RESNET, "--optimizer", "sgd", "--momentum", 0.9, *TWO_BY_TWO], None),
    ],
)
def test_resuming_gives_the_bits_of_an_unbroken_run(job, ranks, text, tmp_path):
    short = tmp_path / "short.txt"  # So that an epoch ends.
    short.write_bytes(text.read_bytes()[:260])
    job = [job[0], "--data", short, *job[1:]]
    expected = train(tmp_path / "whole", *job, "--steps", 7, ranks=ranks)
    train(tmp_path / "parts", *job, "--steps", 4, ranks=ranks)
    log = train(tmp_path / "parts", *job, "--steps", 7, "--resume", ranks=ranks)

    assert numbers(log) == numbers(expected)
    whole, parts = (checkpoint(tmp_path / name, 7) for name in ("whole", "parts"))
    assert contents(parts) == contents(whole)
    model = (tmp_path / "parts" / "model.safetensors").read_bytes()
    assert model == (whole / "model.safetensors").read_bytes()


def test_a_run_moves_from_four_stages_to_two_by_two_to_one_device(text, tmp_path):
    job = ["gpt", "--batch", 4, "--dim", "sequence=32", "--data", text, "--lr", 1e-4]
    expected = train(tmp_path / "whole", *job, *ONE, "--steps", 6)
    train(tmp_path / "moved", *job, "--devices", "4xcpu", "--stages", 4, "--steps", 2, ranks=4)
    train(tmp_path / "moved", *job, *TWO_BY_TWO, "--steps", 4, "--resume")
    log = train(tmp_path / "moved", *job, *ONE, "--steps", 6, "--resume")

    for name in ("loss", "grad_norm"):
        assert column(log, name) == pytest.approx(column(expected, name), rel=1e-4)
    moved, whole = (load_file(tmp_path / run / "model.safetensors") for run in ("moved", "whole"))
    for name, weight in whole.items():
        np.testing.assert_allclose(moved[name], weight, atol=1e-4, err_msg=name)


def test_a_model_folder_resumes_with_its_constants_and_counters(toy, tmp_path):
    job = [toy.folder, "--data", toy.data, "--batch", 4, "--freeze", "body.layers.0"]
    expected = train(tmp_path / "whole", *job, "--epochs", 2)
    train(tmp_path / "parts", *job, "--epochs", 1)
    assert numbers(train(tmp_path / "parts", *job, "--epochs", 2, "--resume")) == numbers(expected)
    assert load_file(tmp_path / "parts" / "model.safetensors")["steps"] == 40 + 12


def test_a_checkpoint_is_plain_safetensors_with_plain_checksums(tmp_path):
    train(tmp_path, *QUICK, *TWO_BY_TWO, "--steps", 1)
    folder = checkpoint(tmp_path, 1)
    for line in (folder / "checksums.sfv").read_text().splitlines():
        name, crc = line.split()
        assert zlib.crc32((folder / name).read_bytes()) == int(crc, 16)
    weights, state = (load_file(folder / f"{name}.safetensors") for name in ("model", "optimizer"))
    assert set(state) == {
        f"{name}.{kind}" for name in weights for kind in ("exp_avg", "exp_avg_sq")
    }
    # After one step these are 0.1 g and 0.001 g^2.
    for name in weights:
        squares = state[f"{name}.exp_avg"] ** 2 / 10
        np.testing.assert_allclose(state[f"{name}.exp_avg_sq"], squares, rtol=1e-4, atol=1e-30)
    norm = sum(np.sum(state[f"{name}.exp_avg_sq"]) * 1000 for name in weights) ** 0.5
    assert norm == pytest.approx(logged(tmp_path / "log.jsonl")[0]["grad_norm"], rel=1e-4)
    assert json.loads((folder / "run.json").read_text())["step"] == 1


def test_only_the_newest_are_kept(tmp_path):
    train(tmp_path, *QUICK, "--steps", 7, "--save-every", 2)
    assert saved(tmp_path) == names(6, 7)
    train(tmp_path, *QUICK, "--steps", 12, "--save-every", 2, "--keep", 4, "--resume")
    assert saved(tmp_path) == names(7, 8, 10, 12)
    before = contents(tmp_path)
    train(tmp_path, *QUICK, "--steps", 12, "--keep", 1, "--resume")
    assert contents(tmp_path) == before


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) * 3 // 4] ^= 1
    path.write_bytes(data)


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [flip_a_byte, cut_short, os.remove])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, tmp_path):
    job = [*QUICK, "--devices", "3xcpu", "--stages", 2, "--save-every", 2, "--steps", 4]
    whole = tmp_path / "whole"
    expected = train(whole, *job)
    for file in checkpoint(whole, 4).iterdir():
        run = shutil.copytree(whole, tmp_path / file.name)
        damage(checkpoint(run, 4) / file.name)
        result = pipefit("train", *job, "--out", run, "--log", run / "log.jsonl", "--resume")
        assert f"warning: the checkpoint '{checkpoint(run, 4)}' is damaged" in result.stderr
        assert "Resuming after step 2" in result.stderr
        assert numbers(logged(run / "log.jsonl")) == numbers(expected)
        assert contents(checkpoint(run, 4)) == contents(checkpoint(whole, 4))
        assert saved(run) == [*names(2, 4), "step-00000004.damaged"]


def rewrite_record(folder, **changes):
    record = folder / "run.json"
    old = f"{zlib.crc32(record.read_bytes()):08X}"
    record.write_text(json.dumps(json.loads(record.read_text()) | changes))
    sums = folder / "checksums.sfv"
    sums.write_text(sums.read_text().replace(old, f"{zlib.crc32(record.read_bytes()):08X}"))


def test_a_refusal_changes_nothing(tmp_path):
    train(tmp_path, *QUICK, "--steps", 2)

    def refuses(cause, *flags, model=TINY):
        before = contents(tmp_path)
        job = [model, *QUICK[1:], "--steps", 3, "--out", tmp_path, "--log", tmp_path / "log.jsonl"]
        assert cause in the_error(pipefit("train", *job, *flags, status=2).stderr)
        assert contents(tmp_path) == before

    refuses("has reached step 2. Continue it with --resume")
    refuses("not both", "--resume", "--overwrite")
    refuses("--batch 2, but this job has --batch 4", "--resume", "--batch", 4)
    refuses("but this job has --optimizer sgd", "--resume", "--optimizer", "sgd")
    refuses("--freeze", "--resume", "--freeze", "*.bias")
    refuses("does not hold this model's weights", "--resume", model=TINY + ",width=64")
    refuses("are totals", "--resume", "--steps", 1)
    refuses(
        "would replace the model's weights", "--overwrite", "--weights", checkpoint(tmp_path, 2)
    )
    rewrite_record(checkpoint(tmp_path, 2), version=2)
    refuses("this pipefit reads up to 1", "--resume")
    flip_a_byte(checkpoint(tmp_path, 2) / "model.safetensors")
    refuses("is damaged", "--resume")
    shutil.rmtree(tmp_path / "checkpoints")
    refuses("holds weights, but no checkpoint", "--resume")
    refuses("holds weights. Replace them with --overwrite")


def test_other_changes_to_the_job_are_reported(text, tmp_path):
    edited = tmp_path / "edited.txt"
    edited.write_bytes(text.read_bytes().replace(b"object", b"OBJECT", 1))
    moved = shutil.copy(text, tmp_path / "moved.txt")
    job = ["train", TINY, "--out", tmp_path / "run", "--resume"]
    assert "starts at step 1" in pipefit(*job, "--data", text, "--steps", 1).stderr
    assert "warning" not in pipefit(*job, "--data", moved, "--steps", 2).stderr
    said = pipefit(*job, "--data", edited, "--steps", 3, "--lr", 0.5).stderr
    assert "warning: the job has changed since step 2: it was saved with --data of" in said
    assert said.index("--lr 0.001") < said.index("--lr 0.5")


def test_momentum_is_not_dropped_on_resuming(tmp_path):
    job = [*QUICK, "--optimizer", "sgd"]
    train(tmp_path, *job, "--momentum", 0.9, "--steps", 1)
    said = pipefit("train", *job, "--steps", 2, "--out", tmp_path, "--resume", status=2).stderr
    assert "Is --momentum missing?" in said


def test_resuming_does_without_the_first_weights(tmp_path):
    train(tmp_path / "old", *QUICK, "--steps", 1)
    job = [*QUICK, "--weights", checkpoint(tmp_path / "old", 1)]
    expected = train(tmp_path / "whole", *job, "--steps", 3)
    train(tmp_path / "parts", *job, "--steps", 2)
    shutil.rmtree(tmp_path / "old")
    assert numbers(train(tmp_path / "parts", *job, "--steps", 3, "--resume")) == numbers(expected)


def test_the_checkpoints_may_be_behind_a_link(tmp_path):
    for name in ("run", "scratch"):
        (tmp_path / name).mkdir()
    (tmp_path / "run" / "checkpoints").symlink_to(tmp_path / "scratch")
    train(tmp_path / "run", *QUICK, "--steps", 2)
    assert saved(tmp_path / "run") == names(2)


@pytest.mark.parametrize("name", ["graph.json", "model.safetensors.index.json"])
def test_another_models_folder_is_refused(name, toy, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    (other / name).write_text("{}")
    said = pipefit("train", toy.folder, "--data", toy.data, "--out", other, status=2).stderr
    assert "--overwrite" in the_error(said)
    assert [path.name for path in other.iterdir()] == [name]


def test_a_run_that_ends_on_a_nan_deletes_no_checkpoint(tmp_path):
    job = [*QUICK, "--optimizer", "sgd", "--save-every", 1]
    train(tmp_path, *job, "--steps", 2)
    assert train(tmp_path, *job, "--steps", 4, "--resume", "--lr", 1e25)[-1]["skipped"]
    assert saved(tmp_path) == names(2, 3, 4)


def test_a_signal_at_the_start_spares_the_run_to_overwrite(tmp_path):
    run, pipe = tmp_path / "run", tmp_path / "plan.json"
    train(run, *QUICK, *ONE, "--steps", 2)
    pipefit("plan", TINY, "--batch", 2, *ONE, "--save", pipe)
    before, plan = contents(run), pipe.read_text()
    pipe.unlink()
    os.mkfifo(pipe)  # It holds up the start.
    flags = ["--plan", pipe, "--steps", 9, "--out", run, "--log", run / "log.jsonl", "--overwrite"]
    with Job(command_line("train", *QUICK, *flags)) as job:
        with pipe.open("w") as writer:
            job.send(signal.SIGINT)
            writer.write(plan)
        assert job.end() == 0, job.output()
    assert contents(run) == before


def test_an_older_model_does_not_pass_as_that_of_a_stopped_run(tmp_path):
    train(tmp_path, *QUICK, "--steps", 1)
    log, old = tmp_path / "log.jsonl", (tmp_path / "model.safetensors").read_bytes()
    flags = ["--steps", 10**9, "--out", tmp_path, "--log", log, "--resume"]
    with Job(command_line("train", *QUICK, *flags)) as job:
        job.wait_for_steps(log, 3)
        job.send(signal.SIGUSR1)
        assert job.end() == 0, job.output()
    assert not (tmp_path / "model.safetensors").exists()
    assert (tmp_path / "model.safetensors.old").read_bytes() == old


def test_overwrite_starts_again(tmp_path):
    train(tmp_path, *QUICK, "--steps", 5)
    assert column(train(tmp_path, *QUICK, "--steps", 2), "step") == [1, 2]
    assert saved(tmp_path) == names(2)


def test_two_runs_cannot_share_a_folder(tmp_path):
    log = tmp_path / "log.jsonl"
    job = ["train", *QUICK, *ONE, "--threads", 1, "--steps", 10**9, "--out", tmp_path, "--log", log]
    with Job(command_line(*job)) as first:
        first.wait_for_steps(log, 1)
        first.send(signal.SIGSTOP)
        before = contents(tmp_path)
        assert "another run is using" in pipefit(*job, "--overwrite", status=2).stderr
        assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("number", "ranks", "target"),
    [
        (signal.SIGINT, None, "the command"),
        (signal.SIGTERM, None, "the command"),
        (signal.SIGUSR1, 3, "the command"),
        (signal.SIGTERM, 3, "the idle rank"),
    ],
)
def test_a_signal_finishes_the_step_and_saves(number, ranks, target, tmp_path):
    job = [*QUICK, "--devices", "3xcpu", "--stages", 2, "--replicas", 1]
    run, log = tmp_path / "run", tmp_path / "run" / "log.jsonl"
    flags = ["--steps", 10**9, "--out", run, "--log", log]
    with Job(command_line("train", *job, *flags, ranks=ranks)) as started:
        started.wait_for_steps(log, 3)
        os.kill(started.process.pid if target == "the command" else started.rank(2), number)
        assert started.end() == 0, started.output()
        steps = len(logged(log))
        assert f"Stopped by a signal after step {steps} " in started.output()
    assert sorted(path.name for path in run.iterdir()) == ["checkpoints", "log.jsonl"]
    assert saved(run) == names(steps)

    resumed = train(run, *job, "--steps", steps + 2, "--resume")
    assert numbers(resumed) == numbers(train(tmp_path / "whole", *job, "--steps", steps + 2))


def on_a_small_disk(folder, size, script):
    """Runs a shell script in a mount namespace, with a disk of that size as its folder."""
    start = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f'mount -t tmpfs -o size={size} none "$0" && cd "$0"'
    if not shutil.which("unshare") or Job([*start, mount, folder]).end() != 0:
        pytest.skip("this user may not mount a small disk in a namespace")
    return run_to_end([*start, f"{mount} && {script}", folder])


def test_too_small_a_disk_is_found_before_step_1(tmp_path):
    job = " ".join(command_line("train", *QUICK, "--steps", 9, "--out", "run"))
    script = f"! {job} --save-every 1 && find run -type f && {job}"
    result = on_a_small_disk(tmp_path, "2m", script)
    assert "for up to 3 checkpoints" in the_error(result.stderr)
    assert result.stderr.index("error:") < result.stderr.index("step 1/9")
    assert result.stdout.startswith("Trained for 9 steps")


def test_a_disk_that_fills_up_leaves_the_last_checkpoint_whole(tmp_path):
    job = " ".join(command_line("train", *QUICK, "--out", "run", "--save-every", 5, "--keep", 1))
    script = f"""{{
        {job} --steps 1000000 & run=$!
        until ls run/checkpoints | grep -q '[0-9]$'; do sleep 0.01; done 2>/dev/null
        while kill -0 $run; do cat /dev/zero >>filler; done 2>/dev/null
        wait $run; echo $?; rm filler; ls run/checkpoints
        {job} --resume --steps $(ls run/checkpoints | sed 's/step-0*//')
    }}"""
    result = on_a_small_disk(tmp_path, "4m", script)
    status, kept, done = result.stdout.splitlines()
    step = int(kept.removeprefix("step-"))
    assert status == "1"
    assert f"cannot save step {step + 5}" in the_error(result.stderr)
    assert f"The checkpoint of step {step} is whole" in result.stderr
    assert f"Resuming after step {step}" in result.stderr
    assert done.startswith("Trained for")
