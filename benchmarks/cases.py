"""What the suite measures."""

from collections.abc import Iterator
from dataclasses import dataclass

SCHEDULES = ("gpipe", "1f1b", "interleaved", "zb-h1", "zb-h2", "zb-v", "v-half", "zb-auto")
PIPELINE_MODES = ("gpipe", "1f1b", "zbv")
CAPTURED = ("distilgpt2", "t5-small", "resnet50")

JOBS = {
    "gpt": "gpt --batch 16 --optimizer adamw",
    "resnet": "resnet --batch 64 --norm-group 16 --optimizer sgd --momentum 0.9 --lr 0.01",
}
# The micro-batch counts of two replicas and of two stages. The last is tried with every schedule.
REPLICA_COUNTS = {"gpt": (1, 4, 8), "resnet": (1, 2)}
STAGE_COUNTS = {"gpt": (4, 8, 16), "resnet": (4,)}


@dataclass(frozen=True)
class Case:
    name: str  # It starts with the model's.
    command: str  # All but the step count.
    against: tuple[str, ...] = ()  # PyTorch's cases, of which the fastest is compared with.

    @property
    def model(self) -> str:
        return self.name.split()[0]


def torch_cases(model: str, gpus: int) -> Iterator[Case]:
    modes = ["single", "compile"]
    if gpus != 1:
        modes += ["ddp", "ddp --accumulate", *PIPELINE_MODES]
    for mode in modes:
        name = f"{model} torch {mode.replace(' --', ', ')}"
        yield Case(name, f"torch_peer.py {model} {mode}" + " --cuda" * bool(gpus))


def built_in_cases(model: str, gpus: int) -> Iterator[Case]:
    peers = list(torch_cases(model, gpus))
    yield from peers
    every_mode = tuple(peer.name for peer in peers)
    pipelines = tuple(f"{model} torch {mode}" for mode in PIPELINE_MODES)
    bench = (
        f"pipefit bench {JOBS[model]} --devices {'auto' if gpus else '2xcpu'} --calibrate --json"
    )

    yield Case(f"{model} planner's choice", bench, every_mode)
    if gpus:  # Most CPUs only emulate it.
        autocast = Case(
            f"{model} torch bf16",
            f"torch_peer.py {model} {'ddp' if gpus > 1 else 'single'} --cuda --bf16",
        )
        yield autocast
        yield Case(f"{model} in bf16", f"{bench} --precision bf16", (autocast.name,))
    if gpus == 1:
        return
    yield Case(f"{model} planner's pipeline", f"{bench} --stages 2", pipelines)
    for count in REPLICA_COUNTS[model]:
        flags = f"--replicas 2 --micro-batches {count}"
        yield Case(f"{model} 2 replicas x {count}", f"{bench} {flags}", every_mode)
    for count in STAGE_COUNTS[model]:
        for schedule in SCHEDULES if count == STAGE_COUNTS[model][-1] else ("1f1b", "zb-v"):
            flags = f"--stages 2 --micro-batches {count} --schedule {schedule}"
            yield Case(f"{model} {schedule} x {count}", f"{bench} {flags}", pipelines)
    command = f"mpirun -np 2 {bench} --stages 2 --schedule 1f1b"
    yield Case(f"{model} 1f1b under mpirun", command, (f"{model} torch 1f1b",))


def all_cases(gpus: int) -> list[Case]:
    """For one or two GPUs, or with none for two cores."""
    cases = [case for model in JOBS for case in built_in_cases(model, gpus)]
    for model in CAPTURED:
        script = f"captured.py {model}" + " --cuda" * bool(gpus)
        eager = Case(f"{model} torch eager", f"{script} --eager")
        cases += [eager, Case(f"{model} captured", script, (eager.name,))]
    return cases


def cases_matching(cases: list[Case], texts: list[str]) -> list[Case]:
    """Those whose names contain any of the texts, and those that they are compared with."""
    chosen = [case for case in cases if any(text in case.name for text in texts)]
    names = {name for case in chosen for name in (case.name, *case.against)}
    return [case for case in cases if case.name in names]
