"""What cannot be captured, and where it is in the user's code."""

from __future__ import annotations

import contextlib
import functools
import linecache
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import torch

from .._errors import Error

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parent.parent)
_PATHS_SHOWN = 3


class Unsupported(Exception):
    """One op cannot be captured. The text, if any, says what about it."""


@dataclass(frozen=True, order=True)
class Line:
    file: str = ""
    number: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.number}" if self.file else ""


@dataclass(frozen=True, order=True)
class Problem:
    line: Line
    what: str
    path: str = ""  # Of the module.


@functools.cache
def is_library(file: str) -> bool:
    is_plumbing = file.startswith(("<frozen", "<eval_with_key")) or file == contextlib.__file__
    return is_plumbing or any(Path(file).is_relative_to(top) for top in _LIBRARIES)


def users_frame() -> FrameType | None:
    """The innermost running one that is not PyTorch's or ours."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((frame for frame in frames if not is_library(frame.f_code.co_filename)), None)


def line_of(frame: FrameType | None) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno) if frame else Line()


def line_of_error(error: Exception) -> Line:
    frames = traceback.extract_tb(error.__traceback__)
    own = [Line(f.filename, f.lineno or 0) for f in frames if not is_library(f.filename)]
    return own[-1] if own else Line()


def report(name: str, problems: Iterable[Problem]) -> Error:
    """One entry for each line of code, however many layers run it."""
    paths: dict[tuple[Line, str], list[str]] = {}
    for problem in sorted(set(problems)):
        paths.setdefault((problem.line, problem.what), []).append(problem.path or name)
    text = [f"{name} cannot be captured:"]
    for (line, what), modules in paths.items():
        rest = len(modules) - _PATHS_SHOWN
        where = ", ".join(modules[:_PATHS_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
        text.append(f"- {where}: {what}")
        if line.file:
            code = linecache.getline(line.file, line.number).strip()
            text.append(f"    {line}: {code}" if code else f"    {line}")
    return Error("\n".join(text))
