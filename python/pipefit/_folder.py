"""Saving a model folder."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from . import _native
from ._settings import path_of
from ._tensors import dense_weight


def _lock(path: Path) -> int:
    # The holder removes the file, so a lock counts only while its file is the one at the path.
    while True:
        with contextlib.ExitStack() as unless_held:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
            unless_held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    unless_held.pop_all()
                    return descriptor


@contextlib.contextmanager
def _turn_at(folder: Path) -> Iterator[None]:
    """Ranks take turns by a lock and not by MPI, so that one of them may also save alone."""
    path = folder / ".lock"
    with contextlib.ExitStack() as stack:
        # The file system may have no locks. Any other fault is for the saving to report.
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.callback(os.close, _lock(path))
            except OSError:
                path.unlink()
            else:
                stack.callback(path.unlink, missing_ok=True)
        yield


def save_folder(
    model: _native.Model, weights: Mapping[str, Any] | None, path: str | os.PathLike[str]
) -> None:
    """Converts one tensor at a time. Without `weights`, the folder can only be planned."""
    folder = path_of(path, "the folder")
    facts = {weight.name: weight for weight in model.weights}

    def fetch(name: str) -> Any:
        return dense_weight(facts[name], weights[name]) if weights and name in weights else None

    with _turn_at(Path(os.fsdecode(folder))):
        _native.save_folder(folder, model, fetch)
