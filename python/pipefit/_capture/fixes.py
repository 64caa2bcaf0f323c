"""What torch.export would stop at, or would silently get wrong."""

from __future__ import annotations

import collections
import contextlib
import inspect
import pickle
import random
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any
from unittest import mock

import numpy
import torch
from torch import fx, nn
from torch.fx.experimental import _config as fx_config
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils import checkpoint

from .problems import Line, Problem, line_of, users_frame
from .rewrites import REWRITES

_MOST_BRANCHES = 1000  # At one line. A loop that waits for the data would never end.

_SET_DATA = torch.Tensor.data.__set__  # type: ignore[attr-defined]

# What a test of a tensor is taken to give for each element: no value overflows.
_ASSUMED = {"isfinite": True, "isnan": False, "isinf": False}


def _is_unknown(thing: Any) -> bool:
    return isinstance(thing, torch._subclasses.FakeTensor) and thing.constant is None


def _has_symbolic_len(tensor: Any) -> bool:
    return bool(tensor.dim()) and isinstance(tensor.shape[0], torch.SymInt)


class Watch(TorchFunctionMode):
    """Settles the branches on tensors that can be settled, and notes the others."""

    def __init__(self, paths: Mapping[nn.Module, str]) -> None:
        super().__init__()
        self.problems: list[Problem] = []
        self.warnings: set[str] = set()
        self.replaced: set[str] = set()  # Tensors that were assigned to, which the export forgets.
        self._outside: list[torch.Tensor] = []  # Those that need a gradient, from closures.
        self._paths = paths
        self._branches: collections.Counter[Line] = collections.Counter()
        # By id. Each holds its tensor, so that the id stays its own.
        self._draws: dict[int, torch.Tensor] = {}
        self._outcomes: dict[int, tuple[torch.Tensor, bool]] = {}

    def _module_of(self, frames: Iterable[FrameType]) -> nn.Module | None:
        owners = (frame.f_locals.get("self") for frame in frames)
        return next((x for x in owners if isinstance(x, nn.Module) and x in self._paths), None)

    def path_of_failure(self, error: Exception) -> str:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        module = self._module_of(reversed(frames))
        return self._paths[module] if module is not None else ""

    def original_of(self, constant: torch.Tensor) -> torch.Tensor:
        """The export makes a detached constant of a parameter that is not reached by attribute."""
        same = (x for x in self._outside if x.untyped_storage() is constant.untyped_storage())
        return next((x for x in same if x.shape == constant.shape), constant)

    def _running_module(self) -> nn.Module | None:
        return self._module_of(frame for frame, _ in traceback.walk_stack(None))

    def note(self, what: str) -> Line:
        line, module = line_of(users_frame()), self._running_module()
        self.problems.append(Problem(line, what, self._paths[module] if module is not None else ""))
        return line

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        first = args[0] if args else None
        if (
            name in ("__lt__", "lt")
            and id(first) in self._draws
            and isinstance(args[1], int | float)
        ):
            return self._layer_drop(args[1])
        if name in ("__bool__", "is_nonzero") and _is_unknown(first):
            return self._branch(args[0])
        if name == "register_hook":
            self.note("a hook on a tensor's gradient is not supported")
        if function == _SET_DATA:
            self.note("assigning to .data is not supported. Write x + (new - x).detach()")
            return None
        if name == "requires_grad_" and isinstance(first, nn.Parameter):
            self.note("requires_grad_ on a parameter in the forward pass is not supported")
        for leaf in pytree.tree_leaves((args, kwargs)):
            if type(leaf) in (torch.Tensor, nn.Parameter) and leaf.requires_grad:
                self._outside.append(leaf)
        frame = users_frame()
        if (
            name == "__len__"
            and frame
            and "len" not in frame.f_globals
            and _has_symbolic_len(first)
        ):
            raise NeedsSymbolicLen(frame.f_globals)
        # The export's own record of the stack leaves out all functions but forward().
        with fx.traceback.annotate(
            {"line": line_of(frame), "no_grad": not torch.is_grad_enabled()}
        ):
            result = REWRITES.get(function, function)(*args, **(kwargs or {}))
        if name == "rand" and result.dim() == 0:
            self._draws[id(result)] = result
        elif name in _ASSUMED:
            self._outcomes[id(result)] = result, _ASSUMED[name]
        elif name in ("all", "any", "__invert__", "logical_not") and id(first) in self._outcomes:
            outcome = self._outcomes[id(first)][1]
            self._outcomes[id(result)] = result, outcome if name in ("all", "any") else not outcome
        return result

    def _layer_drop(self, chance: float) -> bool:
        if chance > 0:
            config = getattr(self._running_module(), "config", None)
            settings = [
                k for k, v in getattr(config, "__dict__", {}).items() if "layerdrop" in k and v
            ]
            self.note(
                f"layers are skipped at random (LayerDrop, at {chance}), which a fixed graph "
                f"cannot do. Set {' and '.join(settings) or 'layerdrop'} to 0"
            )
        return False

    def _branch(self, condition: torch.Tensor) -> bool:
        if id(condition) in self._outcomes:
            self.warnings.add(
                f"The values tested at {line_of(users_frame())} are taken to be finite."
            )
            return self._outcomes[id(condition)][1]
        line = self.note("Python branches on a tensor's value. Use torch.where or a mask")
        self._branches[line] += 1
        if self._branches[line] > _MOST_BRANCHES:
            raise RuntimeError("a loop ends only on a tensor's value")
        return False


def _watch_functions(watch: Watch) -> contextlib.AbstractContextManager[Any]:
    """The export keeps only the forward pass of an autograd.Function."""
    original = inspect.getattr_static(torch.autograd.Function, "apply")

    def apply(function: type, *args: Any, **kwargs: Any) -> Any:
        tensors = filter(torch.is_tensor, pytree.tree_leaves((args, kwargs)))
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            watch.note(
                f"the autograd.Function {function.__name__} would lose its backward. Write it with "
                "plain ops and detach(): a gradient reversal is 2 * x.detach() - x"
                if function.__name__ != "BackwardHookFunction"
                else "a backward hook is not supported"
            )
        return original.__get__(None, function)(*args, **kwargs)

    return mock.patch.object(torch.autograd.Function, "apply", classmethod(apply))


class NeedsSymbolicLen(Exception):
    """len() must return an int, which would fix the size of the batch. So the export starts again,
    with another len in the module that called it."""

    def __init__(self, scope: dict[str, Any]) -> None:
        super().__init__()
        self.scope = scope


def symbolic_len(thing: Any) -> Any:
    is_sized = isinstance(thing, torch.Tensor) and thing.dim() > 0
    return thing.shape[0] if is_sized else len(thing)


@contextlib.contextmanager
def without_cache(module: nn.Module) -> Iterator[None]:
    """transformers would keep keys and values for generating text."""
    configs = {id(c): c for m in module.modules() if (c := getattr(m, "config", None)) is not None}
    caching = [config for config in configs.values() if getattr(config, "use_cache", None) is True]
    for config in caching:
        config.use_cache = False
    try:
        yield
    finally:
        for config in caching:
            config.use_cache = True


@contextlib.contextmanager
def without_checkpoints() -> Iterator[None]:
    """torch.utils.checkpoint only calls its function. The planner decides what to recompute."""

    def call(function: Any, keeps_random_state: bool, *args: Any) -> Any:
        return function(*args)

    with (
        mock.patch.object(checkpoint.CheckpointFunction, "apply", staticmethod(call)),
        # The other form drops what autograd saves, through these hooks.
        mock.patch.multiple(
            checkpoint._checkpoint_hook, __enter__=lambda _: None, __exit__=lambda *_: None
        ),
    ):
        yield


@contextlib.contextmanager
def _wholly_meta(module: nn.Module) -> Iterator[None]:
    """nn.Parameter(torch.Tensor(n)) is on the host even under torch.device("meta")."""
    is_meta = any(parameter.is_meta for parameter in module.parameters())
    twins = {
        id(x): nn.Parameter(x.detach().to("meta"), x.requires_grad)
        for x in module.parameters()
        if is_meta and not x.is_meta
    }
    with contextlib.ExitStack() as stack:
        for layer in module.modules():
            if own := {
                name: twins[id(x)] for name, x in layer._parameters.items() if id(x) in twins
            }:
                stack.enter_context(mock.patch.dict(layer._parameters, own))
        yield


def _attributes(module: nn.Module) -> dict[str, Any]:
    return {
        f"{path}.{name}": value
        for path, layer in module.named_modules()
        for name, value in (vars(layer) | layer._buffers).items()
        if isinstance(value, torch.Tensor | int | float)
    }


def _generators() -> object:
    return random.getstate(), pickle.dumps(numpy.random.get_state())


@contextlib.contextmanager
def _noting_changes(module: nn.Module, watch: Watch) -> Iterator[None]:
    """What the forward pass does outside PyTorch happens once, and the export forgets it."""
    before, generators = _attributes(module), _generators()
    yield
    after = _attributes(module)
    for name, old in before.items():
        new = after.get(name)
        if isinstance(old, torch.Tensor) and new is not old:
            watch.replaced.add(name)
        elif isinstance(new, int | float) and new is not old and new != old:
            watch.warnings.add(
                f"The forward pass changes {name.removeprefix('model.')} from {old} to {new}. The "
                "graph does in every step what that one pass did."
            )
    if _generators() != generators:
        what = "the forward pass draws from Python's or NumPy's generator. Draw with torch.rand"
        watch.problems.append(Problem(Line(), what))


@contextlib.contextmanager
def fixes_for_export(module: nn.Module, watch: Watch) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(without_cache(module))
        stack.enter_context(without_checkpoints())
        stack.enter_context(_wholly_meta(module))
        stack.enter_context(_watch_functions(watch))
        # Otherwise `if size > 1` leaves no guard, and a slice holds for one side of its end.
        stack.enter_context(fx_config.patch(backed_size_oblivious=True))  # type: ignore[attr-defined]
        stack.enter_context(fx.traceback.preserve_node_meta())

        # The watch must be inside the export's own modes, to see calls as the user wrote them.
        forward = module.forward

        def watched(*tensors: torch.Tensor) -> Any:
            with _noting_changes(module, watch), watch:
                return forward(*tensors)

        stack.enter_context(mock.patch.object(module, "forward", watched))
        yield
