"""The command on GPUs: emulated ones everywhere, and real ones where there are any."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from command import MIB, column, command_line, pipefit, plan, the_error, train
from jobs_under_way import Job, logged, wait_until

GPT = ["gpt:layers=2,width=16,heads=2,context=8,dropout=0.1,tied=1", "--steps", 10, "--clip", 1]
GPT += ["--batch", 7, "--lr", 0.01]
RESNET = ["resnet:size=16,width=2", "--steps", 2, "--batch", 16, "--norm-group", 4]
RESNET += ["--optimizer", "sgd", "--momentum", 0.9, "--lr", 1e-3]
JOBS = {"gpt": [*GPT, "--data", "synthetic"], "resnet": [*RESNET, "--data", "synthetic"]}
TWO_BY_TWO = ["--stages", 2, "--replicas", 2, "--micro-batches", 2]
HAS_DRIVER = Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()


@pytest.fixture
def emulate(monkeypatch):
    """Gives the command four K80s, and a way to change the machine."""
    module = Path(shutil.which("pipefit")).parents[1] / "tests" / "libpipefit_cuda_emulated.so"
    if not module.exists():
        pytest.skip("THE CUDA BACK END IS NOT TESTED: this build found no CUDA toolkit")
    monkeypatch.setenv("PIPEFIT_CUDA_MODULE", str(module))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def change(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"PIPEFIT_EMULATOR_{name.upper()}", str(value))

    change(name="Tesla K80", forbid_late_allocation=1)
    return change


def losses(folder, job, *flags, ranks=None):
    return column(train(folder, *JOBS[job], *flags, ranks=ranks), "loss")


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.slow
def test_training_gives_the_cpu_losses_in_any_stream_order(job, emulate, tmp_path):
    expected = losses(tmp_path, job, "--devices", "cpu")
    runs = []
    for seed in range(20):
        emulate(seed=seed, memory_mib=320)
        runs.append(losses(tmp_path, job, *TWO_BY_TWO, ranks=4 if seed % 10 == 0 else None))
    assert runs[0] == pytest.approx(expected, rel=1e-4)
    assert runs == [runs[0]] * 20


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("job", JOBS)
def test_halves_give_nearly_the_cpu_losses(job, precision, emulate, tmp_path):
    expected = losses(tmp_path, job, "--devices", "cpu", "--precision", precision)
    emulate(name="NVIDIA A100", capability=80)
    found = losses(tmp_path, job, *TWO_BY_TWO, "--precision", precision)
    assert found == pytest.approx(expected, rel=0.02)


def test_a_distillation_gives_the_cpu_numbers(emulate, tmp_path):
    job = ["distill", "lenet:size=12,classes=2", "--data", "synthetic", "--steps", 2, "--batch", 8]
    job += ["--inner-steps", 2, "--inner-epochs", 1, "--images-per-class", 1, "--eval-networks", 1]
    job += ["--param-group", "distilled.rates:lr=0.1"]
    numbers = []
    for layout in ["--devices", "cpu"], TWO_BY_TWO:
        pipefit(*job, *layout, "--log", tmp_path / "log")
        *steps, last = logged(tmp_path / "log")
        numbers.append([*column(steps, "loss"), *column(steps, "grad_norm"), last["eval"]["loss"]])
    assert numbers[1] == pytest.approx(numbers[0], rel=1e-3)


def test_a_trace_and_a_calibration_work_on_gpus(emulate, tmp_path, monkeypatch):
    monkeypatch.setenv("PIPEFIT_COSTS", str(tmp_path / "costs"))
    expected = losses(tmp_path, "gpt", "--devices", "cpu")
    flags = ["--calibrate", "--trace", tmp_path / "t.json", "--schedule", "zb-v"]
    for is_cached in (0, 1):  # Measuring runs kernels before the job's own start-up.
        emulate(memory_mib=320, forbid_late_allocation=is_cached)
        assert losses(tmp_path, "gpt", *TWO_BY_TWO, *flags) == pytest.approx(expected, rel=1e-4)
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert {event["pid"] for event in events if event["name"] == "matmul"} == {1, 2, 3, 4}
    assert {event["pid"] for event in events if event["name"] == "send"} == {1, 2, 3, 4}
    [cached] = (tmp_path / "costs").iterdir()
    assert cached.read_text().count('"host_link"') == 4


def test_evaluation_gives_the_cpu_results_and_leaves_training_alone(emulate, tmp_path):
    text = tmp_path / "held_out.txt"
    text.write_text("So shaken as we are, so wan with care. " * 4)
    evaluating = ["--eval-data", text, "--eval-every", 4]

    def run(*flags):
        log = train(tmp_path, *JOBS["gpt"], *evaluating, *flags)
        steps = [line for line in log if "eval" not in line]
        return column(steps, "loss"), [line["eval"] for line in log if "eval" in line]

    _, expected = run("--devices", "cpu")
    assert len(expected) == 3
    for seed in range(3):
        emulate(seed=seed, memory_mib=320)
        found, evaluations = run(*TWO_BY_TWO)
        assert evaluations == [pytest.approx(each, rel=1e-4) for each in expected]
    assert found == losses(tmp_path, "gpt", *TWO_BY_TWO)


def test_offloading_gives_the_cpu_losses_as_threads_and_as_processes(emulate, tmp_path):
    job = ["gpt:layers=1,width=64,heads=2,context=2,vocab=16384", "--batch", 2]
    tight = ["--stages", 1, "--replicas", 2, "--devices", "2xK80:790MiB"]
    assert plan(*job, *tight)["host_bytes"] > 8 * MIB

    def run(*flags, ranks=None):
        log = train(tmp_path, *job, "--data", "synthetic", "--steps", 3, *flags, ranks=ranks)
        return column(log, "loss") + column(log, "grad_norm")

    emulate(memory_mib=320)
    found = run(*tight)
    assert found == pytest.approx(run("--devices", "cpu"), rel=1e-4)
    assert found == run(*tight, ranks=2)


def test_auto_measures_what_is_free(emulate):
    emulate(gpus=2, held_mib=260)
    report = plan("gpt", "--replicas", 2)
    busy, idle = report["devices"]
    assert idle["budget_bytes"] - busy["budget_bytes"] == 260 * MIB
    assert idle["budget_bytes"] < 4096 * MIB, "the context takes some"
    assert busy["kind"] == "K80"
    assert busy["reserve_measured"]
    alone = plan("gpt", "--replicas", 1, "--stages", 1)["devices"][0]
    assert busy["reserve_bytes"] > alone["reserve_bytes"], "communicators take some"


def test_a_plan_that_nccl_leaves_no_room_for_is_made_again(emulate):
    job = ["gpt:layers=24,context=1024", "--stages", 2, "--micro-batches", 4]
    emulate(gpus=2)
    headrooms = []
    for memory in range(1500, 1700, 25):
        emulate(memory_mib=memory)
        for device in plan(*job)["devices"]:
            headrooms.append(
                device["budget_bytes"] - device["reserve_bytes"] - device["arena_bytes"]
            )
    assert 0 <= min(headrooms) < 8 * MIB, "the budget must bind, and hold"


def test_a_named_gpu_is_held_to_the_memory_that_it_really_has(emulate):
    emulate(memory_mib=1024)
    job = ["gpt:layers=12,width=768,heads=12", "--devices", "K80", "--offload", "none"]
    assert plan(*job)["fits"]
    assert "Does not fit" in pipefit("bench", *job, status=3).stderr


@pytest.mark.parametrize(
    ("flags", "visible", "ranks", "cause"),
    [
        ("--devices 8xK80", "0,1,2,3", None, "this host shows 4"),
        ("--devices 2xK80", "3", None, "this host shows 1"),
        ("--devices V100", "0", None, "is a Tesla K80"),
        ("--devices K80,cpu", "0", None, "not both"),
        ("--devices K80", "", None, "no GPU can be used"),
        ("--devices auto", "1,2", 3, "ranks 0 and 2 are both on GPU"),
    ],
)
def test_gpus_that_are_not_there_are_an_error(flags, visible, ranks, cause, emulate, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    result = pipefit("train", *JOBS["gpt"], *flags.split(), ranks=ranks, status=2)
    assert cause in the_error(result.stderr)


@pytest.mark.parametrize("ranks", [None, 4])
def test_an_nccl_error_ends_the_job_with_its_cause(ranks, emulate):
    emulate(failing_gpu=2, failing_operation=80)
    with Job(command_line("train", *JOBS["gpt"], *TWO_BY_TWO, ranks=ranks)) as job:
        wait_until(lambda: "step  1/10" in job.output() or job.process.poll() is not None)
        start = time.monotonic()
        assert job.end() == 1
        assert time.monotonic() - start < 5
        said = job.output()
    assert "step  1/10" in said
    assert "a transfer among ranks" in the_error(said)
    assert "rank 2" in the_error(said)


def test_doctor_names_a_card_that_the_build_has_no_code_for(emulate):
    emulate(gpus=1, capability=37)
    report = json.loads(pipefit("doctor", "--json", status=1).stdout)
    [device] = report["devices"]
    assert not device["has_code"]
    assert "CUDA 11" in device["checks"]["open"][0]


@pytest.mark.slow
def test_doctor_checks_every_gpu_and_their_links(emulate):
    emulate(gpus=2, forbid_late_allocation=0)
    text = pipefit("doctor").stdout
    assert text.count("ok      a ring of sends") == 2
    assert text.count("op cases agree") == 2
    assert text.count("ok      kernels on the GPU and on the host") == 2
    for part in ("cuDNN", "NCCL", "Tesla K80", "free", "All checks passed"):
        assert part in text


@pytest.mark.skipif(HAS_DRIVER, reason="needs a machine with no NVIDIA driver")
class TestWithoutAGpu:
    @pytest.mark.parametrize("ranks", [None, 2])
    def test_auto_says_so_once_and_uses_the_cpu(self, ranks):
        assert pipefit("train", *JOBS["gpt"], ranks=ranks).stderr.count("No GPU") == 1

    def test_a_named_gpu_is_an_error(self):
        result = pipefit("train", *JOBS["gpt"], "--devices", "K80", status=2)
        assert "no GPU can be used" in the_error(result.stderr)

    @pytest.mark.slow
    def test_doctor_checks_the_cpu(self):
        report = json.loads(pipefit("doctor", "--json").stdout)
        assert report["why_no_gpu"]
        assert report["devices"][0]["checks"] == {"open": [], "ops": []}


def test_plan_loads_no_cuda_library():
    command = ["pipefit", "plan", "gpt", "--devices", "8xK80"]
    environment = {**os.environ, "LD_DEBUG": "files"}
    loaded = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "file=libfmt" in loaded.stderr or "file=libstdc++" in loaded.stderr
    for name in ("libcud", "libcublas", "libnccl", "libpipefit_cuda"):
        assert f"file={name}" not in loaded.stderr


@pytest.mark.skipif(not HAS_DRIVER, reason="needs a real NVIDIA GPU, and there is no driver")
class TestOnRealGpus:
    def test_doctor_passes(self):
        report = json.loads(pipefit("doctor", "--json").stdout)
        assert all(device["has_code"] for device in report["devices"])

    @pytest.mark.parametrize("job", JOBS)
    def test_training_gives_the_cpu_losses_and_the_same_bits_twice(self, job, tmp_path):
        gpus = len(plan("gpt")["devices"])
        layout = ["--stages", min(gpus, 2), "--replicas", 2 if gpus >= 4 else 1]
        first = losses(tmp_path, job, *layout)
        assert first == pytest.approx(losses(tmp_path, job, "--devices", "cpu"), rel=1e-4)
        assert losses(tmp_path, job, *layout) == first


def test_a_cluster_file_runs_on_gpus_of_any_name(emulate, tmp_path):
    emulate(memory_mib=320)
    cluster = tmp_path / "cluster.json"
    kinds = {"ours": {"like": "K80", "memory": "1GiB"}}
    cluster.write_text(json.dumps({"kinds": kinds, "nodes": {"count": 2, "devices": "2xours"}}))
    expected = losses(tmp_path, "gpt", "--devices", "cpu")
    found = losses(tmp_path, "gpt", "--devices", cluster, *TWO_BY_TWO)
    assert found == pytest.approx(expected, rel=1e-4)


def test_a_run_moves_from_gpus_to_the_cpu_and_back(emulate, tmp_path):
    emulate(memory_mib=320)
    expected = losses(tmp_path / "whole", "gpt", "--devices", "cpu")
    losses(tmp_path, "gpt", *TWO_BY_TWO, "--steps", 3)
    losses(tmp_path, "gpt", "--devices", "cpu", "--steps", 6, "--resume")
    assert losses(tmp_path, "gpt", *TWO_BY_TWO, "--resume") == pytest.approx(expected, rel=1e-4)


def test_a_saved_plan_needs_the_same_gpus_and_enough_of_their_memory(emulate, tmp_path):
    emulate(memory_mib=320)
    job, path = ["gpt:layers=2", "--batch", 4], tmp_path / "plan.json"
    arenas = column(plan(*job, *TWO_BY_TWO, "--save", path)["devices"], "arena_bytes")
    emulate(memory_mib=2000)
    assert column(plan(*job, "--plan", path)["devices"], "arena_bytes") == arenas
    emulate(memory_mib=200)
    assert not plan(*job, "--plan", path, status=3)["fits"]
    emulate(name="Tesla T4")
    assert "4xK80, not 4xT4" in the_error(pipefit("plan", *job, "--plan", path, status=2).stderr)
