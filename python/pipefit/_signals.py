"""SIGINT, SIGTERM and SIGUSR1 save a trainer that has a run folder, before they take effect."""

from __future__ import annotations

import os
import signal
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any


class StopSignals:
    """Python runs a handler between the trainer's native calls, so a process alone saves at once.

    One of several must wait for `after_step`, where all agree.
    """

    def __init__(self, save: Callable[[], object], agree: Callable[[int], int] | None) -> None:
        self._save = weakref.WeakMethod(save)
        self._agree = None if agree is None else weakref.WeakMethod(agree)
        self._process = os.getpid()
        self._pending = 0
        self._is_active = True
        self._before: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                self._before[number] = signal.signal(number, self._handle) or signal.SIG_DFL

    def after_step(self) -> None:
        agree = self._agree and self._agree()
        if agree and (number := agree(self._pending)):
            self._pending = 0
            self._save_and_stop(number, None)

    def release(self) -> None:
        self._is_active = False
        if threading.current_thread() is threading.main_thread():
            for number, before in self._before.items():
                if signal.getsignal(number) == self._handle:
                    signal.signal(number, before)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        is_fork = os.getpid() != self._process
        if is_fork and self._is_active and number == signal.SIGUSR1:
            return  # It reaches a DataLoader's workers too, whose death would prevent the save.
        if not self._is_active or is_fork or self._save() is None:
            self._pass_on(number, frame)
        elif self._agree:
            self._pending = number
        else:
            self._save_and_stop(number, frame)

    def _save_and_stop(self, number: int, frame: FrameType | None) -> None:
        if save := self._save():
            save()
        before = self._before.get(number)
        if not callable(before):
            raise SystemExit(0)
        before(number, frame)

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        before = self._before[number]
        if callable(before):
            before(number, frame)
        else:
            signal.signal(number, before)
            signal.raise_signal(number)
