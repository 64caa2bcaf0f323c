"""Python's keywords as the command's flags, so that one parser checks both."""

from __future__ import annotations

import difflib
import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from . import _native
from ._errors import Error

if TYPE_CHECKING:
    from ._graph import Graph


class Settings(TypedDict, total=False):
    """The flags of `pipefit plan` and of checkpoints, with underscores. None is the default."""

    batch: int
    dims: Mapping[str, int | Sequence[int]] | None
    seed: int
    precision: str
    optimizer: str
    lr: float
    momentum: float
    weight_decay: float | None
    clip: float | None
    warmup: int
    lr_schedule: str
    steps: int | None
    norm_group: int | None
    freeze: str | Iterable[str] | None
    param_groups: Mapping[str, Mapping[str, float]] | None
    weights: str | os.PathLike[str] | None
    inner_steps: int
    inner_epochs: int
    images_per_class: int
    inner_lr: float | None
    init: str | None
    eval_networks: int | None

    devices: str | os.PathLike[str] | Iterable[str]
    nodes: int | None
    host_memory: str | int | None
    threads: int | None
    calibrate: bool
    recalibrate: bool
    stages: int | None
    replicas: int | None
    micro_batches: int | None
    schedule: str | None
    recompute: str | None
    offload: str | None
    plan: str | os.PathLike[str] | None
    save: str | os.PathLike[str] | None
    report: str | os.PathLike[str] | None
    timeout: float | None
    out: str | os.PathLike[str] | None
    save_every: int | None
    keep: int | None
    resume: bool
    overwrite: bool


_ONLY_FOR_TRAINING = ("out", "save_every", "keep", "resume", "overwrite")


# What other libraries call them.
_SYNONYMS = {
    "batch_size": "batch",
    "learning_rate": "lr",
    "max_grad_norm": "clip",
    "max_steps": "steps",
    "output_dir": "out",
    "resume_from_checkpoint": "resume",
    "save_steps": "save_every",
    "save_total_limit": "keep",
    "warmup_steps": "warmup",
}


def suggestion(word: object, choices: Iterable[str]) -> str:
    names = list(choices)
    close = difflib.get_close_matches(str(word), names, n=1)
    return f"Did you mean {close[0]}?" if close else f"There are: {', '.join(names)}."


def _word(value: Any) -> str:
    """A number may be one of NumPy or PyTorch. The parser refuses what makes no sense."""
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if not isinstance(value, bool):
        for convert in (operator.index, float):
            try:
                return repr(convert(value))
            except (TypeError, ValueError, RuntimeError):
                continue
    return repr(value)


def _words(value: Any) -> list[str]:
    is_many = isinstance(value, Iterable) and not isinstance(value, str)
    return [_word(item) for item in (value if is_many else [value])]


def _sizes(name: str, sizes: Any) -> str:
    if isinstance(sizes, tuple):
        if len(sizes) != 2:
            raise Error(f"dims: give {name} as a size, a tuple (least, most) or a list of sizes.")
        return "..".join(_words(sizes))
    if isinstance(sizes, range) and sizes and sizes.step == 1:
        return f"{sizes[0]}..{sizes[-1]}"
    return ",".join(_words(sizes))


def _groups(groups: Any) -> list[str]:
    if not isinstance(groups, Mapping) or not all(isinstance(x, Mapping) for x in groups.values()):
        raise Error(
            "param_groups must be a dict of settings by glob, such as {'backbone': {'lr': 1e-5}}."
        )
    return [
        f"{_word(glob)}:" + ",".join(f"{name}={_word(value)}" for name, value in own.items())
        for glob, own in groups.items()
    ]


def flags_of(settings: Mapping[str, Any], *, trains: bool = False) -> list[str]:
    """All but `steps`, and the paths `weights` and `out`, which need not be UTF-8."""
    flags = []
    for keyword, value in settings.items():
        if keyword not in Settings.__annotations__:
            advice = suggestion(_SYNONYMS.get(keyword, keyword), Settings.__annotations__)
            raise Error(f"there is no setting {keyword}. {advice}")
        if value is None or keyword in ("steps", "weights", "out"):
            continue
        if keyword in _ONLY_FOR_TRAINING and not trains:
            continue
        flag = "--" + keyword.replace("_", "-")
        if keyword in ("calibrate", "recalibrate", "resume", "overwrite"):
            if not isinstance(value, bool):
                raise Error(f"{keyword} must be True or False, not {value!r}.")
            flags += [flag] * value
            continue
        if keyword == "dims":
            if not isinstance(value, Mapping):
                raise Error(f"dims must be a dict, such as {{'source': (16, 512)}}, not {value!r}.")
            flag, words = "--dim", [f"{name}={_sizes(name, s)}" for name, s in value.items()]
        elif keyword == "param_groups":
            flag, words = "--param-group", _groups(value)
        elif keyword == "freeze":
            words = _words(value)
        elif keyword in ("plan", "save", "report"):
            words = [_word(os.fsdecode(path_of(value, keyword)))]
        elif keyword == "host_memory" and _word(value).isdecimal() and not isinstance(value, str):
            words = [_word(value) + "B"]
        else:
            words = [",".join(_words(value)) if keyword == "devices" else _word(value)]
        for word in words:
            flags += [flag, word]
    return flags


def steps_of(settings: Mapping[str, Any]) -> int:
    """The length of the learning rate's schedule, or 0 if it needs none."""
    steps, schedule = settings.get("steps"), settings.get("lr_schedule")
    if steps is None:
        if str(schedule).lower() in ("linear", "cosine"):
            raise Error(f"lr_schedule={schedule!r} needs steps=, after which the rate is 0.")
        return 0
    word = _word(steps)
    if not word.isdecimal() or not 0 < int(word) < 2**63:
        raise Error(f"steps must be a whole number of at least 1, not {steps!r}.")
    return int(word)


def rate_of(value: Any) -> float:
    try:
        rate = float(_word(value))
    except ValueError:
        rate = math.nan
    if not 0 <= rate < math.inf:
        raise Error(f"lr must be a number of at least 0, not {value!r}.")
    return rate


def path_of(value: Any, what: str) -> bytes:
    if not isinstance(value, str | bytes | os.PathLike) or b"\0" in os.fsencode(value):
        raise Error(f"{what} must be a path, not {value!r}.")
    return os.fsencode(value)


def source_of(model: Graph | str | os.PathLike[str]) -> _native.Model | bytes:
    if isinstance(model, str | bytes | os.PathLike):
        return path_of(model, "the model")
    captured = getattr(model, "_model", None)
    if not isinstance(captured, _native.Model):
        raise Error(
            f"the model must be what pipefit.capture(model, example) returns, a model folder or "
            f"the name of a built-in, not a {type(model).__name__}."
        )
    return captured
