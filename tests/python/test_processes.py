"""What needs a process of its own: mpirun, the order of imports, signals, forks and memory."""

import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import pipefit
import pytest

from tests.launch.command import run_to_end
from tests.python.jobs import losses, tokens, trainer

PRELUDE = """
import json, os, signal, sys, threading
import numpy as np
import pipefit
from tests.python.jobs import *
RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))

def say(value):  # mpirun keeps a line whole only up to 4 KiB.
    os.write(1, json.dumps(value).encode() + b"\\n")

def error_of(call, *arguments):
    try:
        call(*arguments)
    except pipefit.Error as error:
        return str(error)
"""


def run(script, ranks=None, status=0, before="", **variables):
    launcher = ["mpirun", "-np", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, "-c", before + PRELUDE + textwrap.dedent(script)]
    return run_to_end(command, status, cwd=Path(__file__).parents[2], env=os.environ | variables)


def said(script, **options):
    return [json.loads(line) for line in run(script, **options).stdout.splitlines()]


def test_all_ranks_get_the_numbers_of_threads_even_an_idle_one():
    script = """
        idle = trainer(devices="3xcpu", stages=2, replicas=1)
        with trainer(devices="3xcpu", stages=1, replicas=3) as beside:
            both = [[job.step(tokens(seed)) for job in (idle, beside)] for seed in range(3)]
        weight = idle._weights[-1]
        values = np.empty(weight.shape, weight.dtype)
        idle._session.read_weight(weight.name, values)
        try:
            trainer(devices="3xcpu:16KiB")
        except pipefit.DoesNotFit as error:
            advice = error.report.advice
        later = losses(trainer(devices="3xcpu", stages=3))
        say([both, idle.evaluate(tokens(examples=7)), values[-1].tolist(), later, advice])
    """
    first, *others = said(script, ranks=3)
    assert others == [first, first]
    both, evaluation, values, later, advice = first
    with trainer(devices="3xcpu", stages=2, replicas=1) as job:
        expected = losses(job)
        assert [pair[0] for pair in both] == expected
        assert [pair[1] for pair in both] == pytest.approx(expected, rel=1e-5)
        assert later == pytest.approx(expected, rel=1e-5)
        assert evaluation == job.evaluate(tokens(examples=7))
        assert values == job.state_dict()[job._weights[-1].name][-1].tolist()
    assert advice


def test_ranks_that_differ_all_hear_of_it_and_can_go_on():
    script = """
        job = trainer(devices="2xcpu", stages=2, dims={"sequence": (4, 12)})
        batches = [tokens(examples=3 + RANK), tokens(length=8 + RANK), tokens(seed=RANK)]
        errors = [error_of(job.step, batch) for batch in [*batches, {} if RANK else tokens()]]
        errors.append(error_of(job.evaluate if RANK else job.step, tokens()))
        job.lr = RANK
        errors.append(error_of(job.step, tokens()))
        job.lr = 1e-3
        say([errors, losses(job)])
    """
    first, second = said(script, ranks=2)
    assert first == second
    expected = [
        "rank 1 has input_ids of shape [4, 12], but rank 0 has input_ids of shape [3, 12]",
        "rank 1 has input_ids of shape [4, 9]",
        "rank 1 has input_ids with the checksum",
        "rank 1: the batch lacks 'input_ids'",
        "rank 1 calls evaluate() of Trainer 1, but rank 0 calls step() of Trainer 1",
        "rank 1 has lr=1, but rank 0 has lr=0",
    ]
    for part, error in zip(expected, first[0], strict=True):
        assert part in error
    with trainer() as job:
        assert first[1] == pytest.approx(losses(job), rel=1e-5)


def test_all_ranks_start_from_rank_zeros_weights():
    script = """
        session = pipefit._native.start(
            GPT.encode(), ["--devices=2xcpu", "--replicas=2", "--batch=2"], b"", b"", 0, set()
        )
        random = np.random.default_rng(RANK)
        for weight in session.model.weights:
            session.write_weight(weight.name, random.normal(size=weight.shape).astype("float32"))
        one = tokens(examples=1)
        twice = {name: ids.repeat(2, 0) for name, ids in one.items()}
        say([session.trial(batch, 0.0, {})[0] for batch in (one, twice)])
    """
    [on_rank_zero, on_both], _ = said(script, ranks=2)
    assert on_both == pytest.approx(on_rank_zero, rel=1e-6)


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("raise ValueError('planted')", 1, "ValueError: planted"),
        ("sys.exit(7)", 7, ""),
        ("sys.exit()", 1, "rank 1 has left the script, but rank 0 calls step()"),
    ],
)
def test_one_rank_that_ends_ends_the_job(ending, status, message):
    script = f"""
        with trainer(devices="2xcpu", stages=2) as job:
            job.step(tokens())
            if RANK == 1:
                {ending}
            job.step(tokens())
    """
    assert message in run(script, ranks=2, status=status).stderr


def test_a_rank_that_ends_before_any_trainer_ends_the_job():
    script = """
        if RANK == 0:
            threading.Event().wait(0.5)
            trainer(devices="2xcpu")
    """
    assert "rank 1 has left the script" in run(script, ranks=2, status=1).stderr


def test_a_rank_may_plan_alone_and_its_children_may_import_the_package():
    script = """
        if RANK == 0:
            child = os.spawnl(os.P_WAIT, sys.executable, sys.executable, "-c", "import pipefit")
            say([child, pipefit.plan(GPT, devices="4xK80").fits])
    """
    assert said(script, ranks=2) == [[0, True]]


@pytest.mark.parametrize("torch_first", [True, False])
def test_kernels_use_their_threads_before_and_after_torch(torch_first):
    script = """
        import torch
        torch.set_num_threads(1)
        assert torch.ones(300, 300).mm(torch.ones(300, 300)).mean() == 300
        results = []
        for threads in (1, 3):
            before = len(os.listdir("/proc/self/task"))
            job = trainer("gpt:layers=1,width=128,vocab=32,context=12", threads=threads)
            results += [losses(job), len(os.listdir("/proc/self/task")) - before, job]
        say([*results[:2], *results[3:5], "GOMP_SPINCOUNT" in os.environ])
    """
    [[one, few, three, more, leaked]] = said(script, before="import torch" if torch_first else "")
    with trainer("gpt:layers=1,width=128,vocab=32,context=12") as job:
        assert one == losses(job)
    assert three == pytest.approx(one, rel=1e-5)
    assert more >= few + 2
    assert leaked == ("GOMP_SPINCOUNT" in os.environ)


def test_planning_and_training_need_no_torch_no_stdout_and_no_main_thread():
    script = """
        def work():
            fits = pipefit.plan(GPT, devices="K80").fits
            say([fits, len(losses(trainer())), "torch" in sys.modules])
        sys.stdout = sys.stderr = None
        threading.Thread(target=work).start()
    """
    assert said(script) == [[True, 3, False]]


def test_ctrl_c_leaves_the_trainer_usable():
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def interrupted(call, *arguments):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                call(*arguments)
            except KeyboardInterrupt:
                return True

        job = trainer(devices="2xcpu", stages=2)
        batch, many = tokens(), tokens(examples=400_000)
        assert interrupted(lambda: [job.step(batch) for _ in range(10**6)])
        assert interrupted(job.evaluate, many)
        again = trainer(devices="2xcpu", stages=2)
        for _ in range(job.steps_taken):
            again.step(batch)
        assert losses(job) == losses(again)

        assert interrupted(lambda: pipefit.Trainer("gpt:layers=2000", devices="8xcpu:1MiB"))
        say(losses(job))
    """
    assert len(said(script)[0]) == 3


def test_a_forked_child_cannot_use_the_trainer_and_exits_cleanly():
    script = """
        job = trainer(devices="2xcpu", stages=2)
        if (child := os.fork()) == 0:
            sys.exit(0 if "fork" in error_of(job.step, tokens()) else 1)
        say([os.waitpid(child, 0)[1], len(losses(job))])
    """
    assert said(script, ranks=2) == [[0, 3]] * 2


def emulated_gpus():
    module = Path(shutil.which("pipefit")).parents[1] / "tests" / "libpipefit_cuda_emulated.so"
    if not module.exists():
        pytest.skip("THE CUDA BACK END IS NOT TESTED: this build found no CUDA toolkit")
    return {"PIPEFIT_CUDA_MODULE": str(module), "CUDA_VISIBLE_DEVICES": "0,1"}


def test_the_cuda_back_end_runs_and_is_found_inside_the_package():
    script = """
        with trainer(devices="auto", stages=2) as job:
            say([losses(job, 2), job.evaluate(tokens())["loss"]])
    """
    [[got, evaluated]] = said(script, **emulated_gpus())
    with trainer() as job:
        assert got == pytest.approx(losses(job, 2), rel=1e-4)
        assert evaluated == pytest.approx(job.evaluate(tokens())["loss"], rel=1e-4)
    script = """
        error_of(lambda: trainer(devices="V100"))
        say([line.split()[-1] for line in open("/proc/self/maps") if "libpipefit_cuda" in line])
    """
    own = Path(pipefit.__file__).parent / "_lib/libpipefit_cuda.so"
    assert str(own.resolve()) in said(script)[0]


RANDOM_TOKENS = """
    def batch():
        return tokens(random.integers(1000), *random.integers(1, (5, 65)))

    model = "gpt:layers=1,width=8,heads=2,vocab=32,context=64,dropout=0.1"
    dims = {"sequence": (1, 64)}
"""
RANDOM_IMAGES = """
    from torch import nn, randn, randint

    def batch():
        examples, height, width = random.integers((1, 8, 8), (5, 41, 41))
        return randn(examples, 3, height, width), randint(5, (examples,))

    layers = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, 2, 1)),
        *(nn.Conv2d(8, 5, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )
    example = randn(2, 3, 24, 20), randint(5, (2,))
    model = pipefit.capture(layers, example, nn.CrossEntropyLoss(), {0: {2: "height", 3: "width"}})
    dims = {"height": (8, 40), "width": (8, 40)}
"""


@pytest.mark.parametrize("job", [RANDOM_TOKENS, RANDOM_IMAGES], ids=["tokens", "images"])
@pytest.mark.slow
def test_1500_steps_of_random_shapes_with_evaluations_leave_resident_memory_flat(job):
    # There are more shapes than the executor keeps kernels for.
    script = """
    random = np.random.default_rng(0)
    job = trainer(model, dims=dims, devices="2xcpu", stages=2, micro_batches=1)
    for step in range(1, 1501):
        job.step(batch())
        if step % 10 == 0:
            job.evaluate([batch(), batch()])
        if step == 1 or step % 10 == 0:
            say(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
    """
    resident = said(job + script)
    assert max(resident) - resident[0] < 10 * 2**20
    assert min(resident[-40:]) - max(resident[30:70]) < 2**20
