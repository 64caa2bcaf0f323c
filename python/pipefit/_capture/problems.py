"""What cannot be captured, and where it is in the user's code."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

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
    code: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.number}" if self.file else ""


@dataclass(frozen=True, order=True)
class Problem:
    line: Line
    what: str
    path: str = ""  # Of the module.


def is_library(file: str) -> bool:
    return file.startswith("<frozen") or any(Path(file).is_relative_to(top) for top in _LIBRARIES)


def _innermost(lines: list[Line]) -> Line:
    """The last line that is the user's, or else the last."""
    own = [line for line in lines if not is_library(line.file)]
    return (own or lines or [Line()])[-1]


def line_of_frames(frames: Iterable[traceback.FrameSummary]) -> Line:
    return _innermost([Line(f.filename, f.lineno or 0, f.line or "") for f in frames])


def line_of_trace(trace: str) -> Line:
    """From a printed stack, as torch.export keeps it."""
    found = re.findall(r'File "(.*)", line (\d+), in .*(?:\n    (.*))?', trace)
    return _innermost([Line(file, int(number), code) for file, number, code in found])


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
            text.append(f"    {line}: {line.code}".rstrip(": "))
    return Error("\n".join(text))
