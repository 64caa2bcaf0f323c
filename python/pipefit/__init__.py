"""Pipeline-parallel training of PyTorch models, with memory planned before the first step."""

import functools
import importlib.util
import os
from typing import TYPE_CHECKING

# GNU OpenMP reads this as it loads. launch/cli/spin_limit.cpp gives the reason.
_limits_spinning = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
try:
    if _limits_spinning:
        os.environ["GOMP_SPINCOUNT"] = "2000"
    from . import _leaving, _native
    from ._distiller import Distiller
    from ._errors import DoesNotFit, Error
    from ._plan import Plan, plan
    from ._trainer import Trainer
finally:
    if _limits_spinning:
        del os.environ["GOMP_SPINCOUNT"]

__all__ = [
    "Distiller",
    "DoesNotFit",
    "Error",
    "Graph",
    "Plan",
    "Trainer",
    "capture",
    "in_python",
    "plan",
]
__version__ = _native.version

_leaving.watch_exit()

if TYPE_CHECKING:
    from ._capture import capture
    from ._graph import Graph
    from ._python_loss import in_python
else:
    # These import PyTorch, which planning a model folder does without.
    _HOMES = {"capture": "._capture", "Graph": "._graph", "in_python": "._python_loss"}

    def _need_torch(name, /, *arguments, **keywords):
        raise Error(f"pipefit.{name} needs PyTorch: pip install torch")

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name != "Graph" and importlib.util.find_spec("torch") is None:
            return functools.partial(_need_torch, name)
        return getattr(importlib.import_module(_HOMES[name], __name__), name)

    def __dir__():
        return sorted({*globals(), *_HOMES})
