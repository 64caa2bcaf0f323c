"""The package's exceptions. The extension module raises them too."""


class Error(Exception):
    """Something is wrong. The message says what, where and what to do."""

    __module__ = "pipefit"


class DoesNotFit(Error):
    """No plan fits the devices. The message is the report, with changes that do fit."""

    __module__ = "pipefit"
