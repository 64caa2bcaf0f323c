"""Goes through an exported program, and adds what each of its ops computes to the graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .._errors import Error
from .aliases import Alias
from .ops import Call, Findings, handler_of
from .ops.numbers import real_number
from .problems import Problem, Unsupported
from .sizes import Sizes
from .state import State
from .tracing import module_path
from .values import Sketch, Value, widened

_DEEPEST_DECOMPOSITION = 8
_DEPENDS_ON_DATA = (
    "gives a size or a Python number that depends on the data. Keep the shape, and use "
    "torch.where, a mask or ignore_index"
)


class Interpreter:
    def __init__(self, sketch: Sketch, state: State, sizes: Sizes, findings: Findings) -> None:
        self._sketch = sketch
        self._state = state
        self._sizes = sizes
        self._findings = findings
        self._with_gradients = True
        self._depth = 0
        self._unknowns: dict[sympy.Symbol, Problem] = {}
        self.last_writes: dict[object, Problem] = {}  # By Storage, should it be the model's state.

    def run(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        """Tensors are Aliases. Sizes stay as PyTorch has them until an op reads them."""
        known: dict[fx.Node, Any] = {}
        pending = iter(inputs)
        for node in module.graph.nodes:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "placeholder":
                known[node] = next(pending)
            elif node.op == "get_attr":
                known[node] = operator.attrgetter(str(node.target))(module)
            elif node.target is operator.getitem:
                known[node] = args[0][args[1]]
            else:
                self._sketch.path = module_path(node)
                notes = node.meta.get("custom", {}) if isinstance(node.target, OpOverload) else {}
                self._sketch.line = notes.get("line", self._sketch.line)
                outer = self._with_gradients
                self._with_gradients &= not notes.get("no_grad")
                known[node] = self._run_node(node, args, kwargs)
                self._with_gradients = outer
        raise AssertionError("the graph has no output")

    def _run_node(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        op: Any = node.target
        name = getattr(op, "__name__", "")
        if name == "wrap_with_autocast":
            return self.run(args[4], args[5:])
        if name == "tag_activation_checkpoint":
            return self.run(args[0], args[1:])
        if name == "wrap_with_set_grad_enabled":
            outer, self._with_gradients = self._with_gradients, args[0]
            results = self.run(args[1], args[2:])
            self._with_gradients = outer
            return results

        fake = node.meta.get("val")
        inherited = self._problems_of_unknowns(op, fake, (args, kwargs))
        if not pytree.tree_any(torch.is_tensor, fake):
            return fake
        if not inherited:
            fakes = fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
            try:
                return self._call(op, (args, kwargs), fakes, fake)
            except (Unsupported, Error) as refusal:
                detail = f" {refusal}" if isinstance(refusal, Unsupported) else f" ({refusal})"
                inherited = {self._problem(f"{_name(op)}{detail.rstrip()} is not supported")}
        return self._stand_in(op, fake, (args, kwargs), inherited)

    def _problem(self, what: str) -> Problem:
        return Problem(self._sketch.line, what, self._sketch.path)

    def _problems_of_unknowns(self, op: Any, fake: Any, arguments: Any) -> set[Problem]:
        found = set()
        for leaf in pytree.tree_leaves((fake, arguments)):
            for size in leaf.shape if torch.is_tensor(leaf) else [leaf]:
                for symbol in self._sizes.unknown_symbols(size):
                    origin = self._problem(f"{_name(op)} {_DEPENDS_ON_DATA}")
                    found.add(self._unknowns.setdefault(symbol, origin))
            if isinstance(leaf, Alias):
                found |= leaf.storage.value.problems & set(self._unknowns.values())
        return found

    def _stand_in(self, op: Any, fake: Any, arguments: Any, problems: set[Problem]) -> Any:
        """Lets the rest be looked at. Its problems count only if the loss comes to depend on it."""
        aliases = [leaf for leaf in pytree.tree_leaves(arguments) if isinstance(leaf, Alias)]
        problems = problems.union(*(alias.storage.value.problems for alias in aliases))

        def stand_in(dtype: torch.dtype, shape: Any) -> Value:
            value = self._sketch.apply("fill", dtype=dtype, shape=shape, value=0.0)
            value.problems = frozenset(problems)
            return value

        def alias_for(tensor: torch.Tensor) -> Alias:
            try:
                if not any(map(self._sizes.unknown_symbols, tensor.shape)):
                    shape = tuple(map(self._sizes.size, tensor.shape))
                    return Alias(stand_in(widened(tensor.dtype), shape))
            except Unsupported:
                pass
            return Alias(stand_in(torch.float32, ()))

        if _writes_first_argument(op):
            storage = aliases[0].storage
            storage.value = stand_in(storage.value.dtype, storage.value.shape)
        return pytree.tree_map_only(torch.Tensor, alias_for, fake)

    def _call(self, op: Any, arguments: Any, fakes: Any, fake: Any) -> Any:
        if not isinstance(op, OpOverload):
            raise Unsupported
        args, kwargs = arguments
        in_place = _writes_first_argument(op)
        if op._schema.is_mutable and not in_place:
            raise Unsupported("with an output argument")
        handler = handler_of(op)
        if handler is None:
            results = self._decompose(_functional(op) if in_place else op, arguments, fakes)
            values = pytree.tree_map_only(Alias, Alias.read, results)
        else:
            plain_args, plain_kwargs = pytree.tree_map(self._argument, (args, kwargs))
            call = Call(self._sketch, self._state, self._findings, self._sizes, fakes[0], fake)
            values = handler(call, *plain_args, **plain_kwargs)

        if in_place and torch.Tag.inplace_view not in op.tags:
            source = args[0]
            if source.storage.value.learned and not self._with_gradients:
                raise Unsupported("under no_grad on a tensor that has a gradient")
            source.write(self._conform(values, fake))
            self.last_writes[source.storage] = self._problem(_name(op))
            return source

        def alias_for(value: Value | None, tensor: Any) -> Alias | None:
            if value is None or tensor is None:
                return None
            value = self._conform(value, tensor)
            for given, alias in zip(*map(pytree.tree_leaves, (fakes, arguments)), strict=True):
                if isinstance(alias, Alias) and given.untyped_storage() is tensor.untyped_storage():
                    return alias.view(value)
            return Alias(value)

        if isinstance(values, Value):
            return alias_for(values, fake)
        return [alias_for(value, tensor) for value, tensor in zip(values, fake, strict=True)]

    def _argument(self, leaf: Any) -> Any:
        if isinstance(leaf, Alias):
            return leaf.read() if self._with_gradients else leaf.read().detach()
        if isinstance(leaf, torch.SymInt):
            return self._sizes.size(leaf)
        if isinstance(leaf, torch.SymFloat):
            return real_number(self._sketch, self._sizes.named(leaf.node.expr))
        if isinstance(leaf, complex | torch.SymBool):
            raise Unsupported(f"with the argument {leaf}")
        return leaf

    def _conform(self, value: Value, tensor: torch.Tensor) -> Value:
        """Later ops are given sizes as PyTorch wrote them, which may differ from ours in form."""
        if value.rank != tensor.dim():
            raise Unsupported("in this form")
        value = value.cast(widened(tensor.dtype))
        if tensor.dtype == torch.uint8 and value.step.op in ("add", "sub", "mul"):
            value -= value.combine("floor_div", 256) * 256
        return value.coerce(tuple(map(self._sizes.size, tensor.shape)))

    def _decompose(self, op: OpOverload, arguments: Any, fakes: Any) -> Any:
        """Runs PyTorch's own account of the op in terms of others, and follows those."""
        body = op.decompose if op._can_decompose() else torch._decomp.decomposition_table.get(op)
        mode = torch._guards.detect_fake_mode(pytree.tree_leaves(fakes))
        if body is None or mode is None or self._depth == _DEEPEST_DECOMPOSITION:
            raise Unsupported
        # Each argument gets a tensor of its own, since the export may use one for several values.
        with mode, torch.no_grad():
            fakes = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, fakes)
        follower = _Follower(self._call, self._state)
        for tensor, alias in zip(*map(pytree.tree_leaves, (fakes, arguments)), strict=True):
            follower.note(tensor, alias)
        self._depth += 1
        try:
            with mode, torch.no_grad(), enable_python_dispatcher(), follower:
                results = body(*fakes[0], **fakes[1])
        except (Unsupported, RuntimeError) as refusal:
            raise Unsupported from refusal
        finally:
            self._depth -= 1
        return pytree.tree_map_only(torch.Tensor, follower.alias_of, results)


class _Follower(TorchDispatchMode):
    def __init__(self, call: Callable[..., Any], state: State) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._call = call
        self._state = state
        self._known: dict[int, tuple[torch.Tensor, Alias]] = {}  # Holds each tensor, for its id.

    def note(self, tensor: Any, alias: Any) -> None:
        if isinstance(alias, Alias):
            self._known[id(tensor)] = tensor, alias

    def alias_of(self, tensor: torch.Tensor) -> Alias:
        if id(tensor) in self._known:
            return self._known[id(tensor)][1]
        if isinstance(tensor, torch._subclasses.FakeTensor):
            raise Unsupported
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            return Alias(self._state.value_of(tensor, "constant"))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        fakes = args, kwargs or {}
        results = op(*args, **fakes[1])
        if pytree.tree_any(torch.is_tensor, results):
            arguments = pytree.tree_map_only(torch.Tensor, self.alias_of, fakes)
            aliases = self._call(op, arguments, fakes, results)
            for tensor, alias in zip(*map(pytree.tree_leaves, (results, aliases)), strict=True):
                self.note(tensor, alias)
        return results


def _name(op: Any) -> str:
    return str(op.overloadpacket) if isinstance(op, OpOverload) else op.__name__


def _writes_first_argument(op: Any) -> bool:
    arguments = op._schema.arguments if isinstance(op, OpOverload) else []
    return bool(arguments and arguments[0].alias_info and arguments[0].alias_info.is_write)


def _functional(op: OpOverload) -> OpOverload:
    packet = getattr(torch.ops.aten, op.overloadpacket.__name__.removesuffix("_"), None)
    functional: OpOverload | None = getattr(packet, op._overloadname, None)
    if functional is None or functional is op:
        raise Unsupported
    return functional
