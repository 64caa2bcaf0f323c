"""Which axes of the inputs vary, and what the export made of that."""

from __future__ import annotations

from collections.abc import Mapping
from os.path import commonprefix
from pathlib import Path
from typing import Any

import sympy
import torch

from .._native import draft
from .._native.draft import Dim
from .problems import Line, Problem, Unsupported, is_library
from .sizes import Shape, Sizes, excludes_size_one, expression_of, symbol_for
from .values import Sketch

Axis = tuple[str, int]  # Of an input.

# A size of 1 would be traced as fixed, and so would a length that is 1 after a shift.
_LEAST_BATCH, _LEAST_SIZE = 2, 3


class Dimensions:
    """An axis that the user did not name follows one that they did, if it is as long in the example
    and either the model requires that or the two inputs have one shape, as ids and their mask do.
    """

    def __init__(self, example: Mapping[str, torch.Tensor], declared: Mapping[Axis, str]) -> None:
        self._example = example
        self._declared = dict(declared) | {(name, 0): draft.BATCH for name in example}
        self.in_example = {
            d: example[name].shape[axis] for (name, axis), d in self._declared.items()
        }
        self.traced = {
            name: max(size, _LEAST_BATCH if name == draft.BATCH else _LEAST_SIZE)
            for name, size in self.in_example.items()
        }
        self.axes = self._declared | self._of_alike_inputs()
        self._settled = False

    def _of_alike_inputs(self) -> dict[Axis, str]:
        named = list(dict.fromkeys(name for name, axis in self._declared if axis))
        found: dict[Axis, str] = {}
        for name, tensor in self._example.items():
            alike = [other for other in named if self._example[other].shape == tensor.shape]
            if alike and name not in named:
                twin = max(alike, key=lambda other: len(commonprefix([name, other])))
                found |= {
                    (name, axis): d for (key, axis), d in self._declared.items() if key == twin
                }
        return found

    def varying(self, name: str) -> list[int]:
        """The axes to trace with a symbol."""
        lengths = {size for d, size in self.in_example.items() if d != draft.BATCH and size > 1}
        return [
            axis
            for axis, size in enumerate(self._example[name].shape)
            if (name, axis) in self.axes or (size in lengths and not self._settled)
        ]

    def tensor_to_trace(self, name: str, device: torch.device) -> torch.Tensor:
        """A tensor of its own: given one tensor twice, the export would read only one input."""
        tensor = self._example[name].detach()
        shape = [
            self.traced[self.axes[name, axis]] if (name, axis) in self.axes else size
            for axis, size in enumerate(tensor.shape)
        ]
        if tensor.is_meta:
            return torch.zeros(shape, dtype=tensor.dtype, device=device)
        for axis, size in enumerate(shape):
            if size != tensor.shape[axis]:
                tensor = torch.cat([tensor] * size, axis).narrow(axis, 0, size)
        return tensor.to(device).clone(memory_format=torch.contiguous_format)

    def sizes_of(self, fakes: Mapping[str, torch.Tensor]) -> Sizes:
        """From the traced inputs. The first call settles the axes that were left open."""
        found = {
            (name, axis): expression_of(size)
            for name, fake in fakes.items()
            for axis, size in enumerate(fake.shape)
        }
        symbols: dict[sympy.Symbol, sympy.Expr] = {}
        for at, dimension in self.axes.items():
            if found[at].is_Symbol:
                symbols.setdefault(found[at], symbol_for(dimension))
        for (name, axis), expression in found.items():
            if expression.is_Symbol and (name, axis) not in self.axes:
                meaning = symbols.setdefault(expression, sympy.S(self._example[name].shape[axis]))
                if meaning.is_Symbol:
                    self.axes[name, axis] = meaning.name
        self._settled = True
        # Guards still speak of the symbols that were found to equal others.
        for symbol, same in _environment(fakes).replacements.items():
            if symbol not in symbols and same.free_symbols <= symbols.keys():
                symbols[symbol] = same.xreplace(symbols)
        return Sizes(symbols, self.traced, [guard for guard, _ in _guards(fakes)])

    def shape_of(self, name: str) -> Shape:
        return tuple(
            Dim(self.axes[name, axis]) if (name, axis) in self.axes else size
            for axis, size in enumerate(self._example[name].shape)
        )

    def pinned(self, fakes: Mapping[str, torch.Tensor]) -> list[Problem]:
        """The export accepts a declared dimension that the model has in fact fixed."""
        problems = []
        for (name, axis), dimension in self._declared.items():
            size = fakes[name].shape[axis]
            if axis == 0 or not expression_of(size).is_number:
                continue
            what = (
                f"the dimension '{dimension}' cannot vary: the model's code fixes axis {axis} of "
                f"'{name}' at {expression_of(size)}. Leave it out of dynamic="
            )
            problems.append(Problem(_line_that_fixed(fakes, int(expression_of(size))), what))
        return problems


def batch_pinned_at(fakes: Mapping[str, torch.Tensor]) -> Line | None:
    sizes = [expression_of(fake.shape[0]) for fake in fakes.values()]
    return next((_line_that_fixed(fakes, int(size)) for size in sizes if size.is_number), None)


def _environment(fakes: Mapping[str, torch.Tensor]) -> Any:
    fake: Any = next(iter(fakes.values()))
    return fake.fake_mode.shape_env


def _line_of_guard(guard: Any) -> Line:
    place = guard.sloc.framework_loc
    return Line(place.filename, place.lineno) if hasattr(place, "filename") else Line()


def _line_that_fixed(fakes: Mapping[str, torch.Tensor], size: int) -> Line:
    equalities = [g for g in _environment(fakes).guards if isinstance(g.expr, sympy.Eq)]
    lines = [_line_of_guard(guard) for guard in equalities if guard.expr.rhs == size]
    return next((line for line in lines if not is_library(line.file)), Line())


def _guards(fakes: Mapping[str, torch.Tensor]) -> list[tuple[sympy.Basic, Line]]:
    environment = _environment(fakes)
    checks = environment.deferred_runtime_asserts.get(None, [])
    guards = [(guard.expr, _line_of_guard(guard)) for guard in environment.guards]
    return guards + [(check.expr, Line()) for check in checks]


def keep_guards(sketch: Sketch, sizes: Sizes, fakes: Mapping[str, torch.Tensor]) -> list[Problem]:
    """The graph is the model only at sizes for which its code would take the same branches."""
    problems = []
    for guard, line in _guards(fakes):
        is_own = bool(line.file) and not is_library(line.file)
        # PyTorch asks these to choose strides, and transformers to take a short cut for one token.
        if not is_own and isinstance(guard, sympy.Ne):
            continue
        if (not is_own or "transformers" in Path(line.file).parts) and excludes_size_one(guard):
            continue
        try:
            for kind, size in sizes.conditions(guard):
                sketch.require(kind, size, str(line) if is_own else "")
        except Unsupported:
            what = f"the model's code depends on {sizes.named(guard)}, which cannot be checked"
            problems.append(Problem(line, what))
    return problems
