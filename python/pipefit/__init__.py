"""Pipeline-parallel training of PyTorch models, with memory planned before the first step."""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._errors import DoesNotFit, Error

__all__ = ["DoesNotFit", "Error", "Graph", "capture"]
__version__ = _native.version

if TYPE_CHECKING:
    from ._capture import capture
    from ._graph import Graph
else:
    # These import PyTorch, which planning a model folder does without.
    _HOMES = {"capture": "._capture", "Graph": "._graph"}

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)

    def __dir__():
        return sorted({*globals(), *_HOMES})
