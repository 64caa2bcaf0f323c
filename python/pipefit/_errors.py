"""The package's exceptions. The extension module raises them too."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._plan import Plan


class Error(Exception):
    """Something is wrong. The message says what, where and what to do."""

    __module__ = "pipefit"


class DoesNotFit(Error):
    """No plan fits the devices. The message is the report, with changes that do fit."""

    __module__ = "pipefit"

    def __init__(self, report: Plan) -> None:
        super().__init__(report)
        self.report = report
