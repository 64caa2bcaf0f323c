"""From a PyTorch model to a pipefit graph.

`tracing` has torch.export write down the model and its loss, once for training and once for
evaluation. `interpreter` follows each of the two, and `ops` has our form of each PyTorch op.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputSpec

from .._errors import Error
from .._graph import Graph
from .._native import draft
from .._python_loss import InPython, Output, Rows
from .aliases import Alias
from .dimensions import Dimensions, batch_pinned_at, keep_guards
from .inputs import Dynamic, Inputs
from .interpreter import Interpreter
from .ops import Findings
from .outputs import as_rows
from .problems import Line, Problem, Unsupported, report
from .state import State
from .tokens import declare_inputs
from .tracing import Loss, WithLoss, export, in_mode
from .values import Sketch, Value

_LARGEST_DIMENSION = 1 << 30


def capture(
    model: torch.nn.Module,
    example: Any,
    loss: Loss | InPython | None = None,
    dynamic: Dynamic | None = None,
) -> Graph:
    """Turns a model into a graph that can be planned, trained and saved.

    `example` is a batch: a dict of tensors, passed as keywords, or a tuple, passed in order. The
    loss is the model's output if that is a scalar, or its `.loss`. Otherwise give `loss`: the
    example's last item is then the target, and `loss(output, target)` is captured too, unless it
    is `in_python(loss)`. `dynamic` names the axes that vary besides the batch, as in
    `{"input_ids": {1: "length"}}`.

    The model is left as it was, and may be on the meta device. Raises Error, which lists all that
    cannot be captured.
    """
    if not isinstance(model, torch.nn.Module):
        raise Error(f"capture takes a torch.nn.Module, not {type(model)}.")
    inputs = Inputs(model, example, loss)
    module = WithLoss(model, loss, inputs)
    work = _Capture(module, Dimensions(inputs.example, inputs.dynamic_axes(dynamic or {})), inputs)
    work.add_training()
    work.add_evaluation()
    return work.finish()


class _Capture:
    def __init__(self, module: WithLoss, dimensions: Dimensions, inputs: Inputs) -> None:
        self._module = module
        self._name = type(module.model).__name__
        self._dimensions = dimensions
        self._inputs = inputs
        parameters = dict(module.model.named_parameters())
        if any(torch.nn.parameter.is_lazy(tensor) for tensor in parameters.values()):
            raise Error(f"{self._name} has lazy layers. Run it once before capturing it.")
        is_wide = any(tensor.dtype == torch.float64 for tensor in parameters.values())
        devices = sorted((p.device for p in parameters.values()), key=lambda d: d.type != "meta")
        self._device = next(iter(devices), torch.device("cpu"))
        self._sketch = Sketch(torch.float64 if is_wide else torch.float32, dimensions.traced)
        try:
            self._state = State(self._sketch, module.model)
        except Unsupported as refusal:
            raise Error(f"{self._name} cannot be captured: {refusal}.") from None
        self._values: dict[str, Value] = {}  # Of the inputs.
        self._findings = Findings(training=True)
        self._results: list[Value] = []
        self._is_learned = False
        self._outputs: dict[bool, Output] = {}  # By whether it trains.
        self._warnings: set[str] = set()
        self._problems = [
            Problem(Line(), "a hook on a parameter's gradient is not supported", name)
            for name, tensor in parameters.items()
            if tensor._backward_hooks or tensor._post_accumulate_grad_hooks
        ] + [
            Problem(Line(), "a backward hook is not supported", name)
            for name, layer in module.model.named_modules()
            if layer._backward_hooks
        ]

    def add_training(self) -> None:
        program = self._export(training=True)
        results = self._follow(program, self._findings)
        self._is_learned = any(result.learned for result in results)
        self._results += [*results, *self._state.declare_averages()]
        what = "this buffer is read after the forward pass has changed it, which is not supported"
        stale = self._state.read_after_change(_ancestors(self._results))
        self._problems += [Problem(Line(), what, name) for name in stale]
        if self._module.python_loss:
            self._declare_outputs(program, results, training=True)
        else:
            self._sketch.draft.declare_loss(results[0].number, self._state.untrained())

    def add_evaluation(self) -> None:
        try:
            program = self._export(training=False)
        except Error as error:
            self._warnings.add(f"There will be no evaluation, since in eval mode {error}")
            return
        findings = Findings(False, self._findings.classes, self._findings.ignored)
        results = self._follow(program, findings)
        self._results += results
        if self._module.python_loss:
            self._declare_outputs(program, results, training=False)
            return
        [loss] = results
        self._sketch.draft.declare_evaluation(loss.number, self._state.untrained())
        needed = _ancestors([loss])
        for logits, targets, losses in findings.predictions:
            if losses in needed:
                self._sketch.draft.declare_logits(logits.number, targets.number)
                self._results += [logits, targets]
                break

    def finish(self) -> Graph:
        problems = self._problems + [each for value in self._results for each in value.problems]
        if problems:
            raise report(self._name, problems)
        if not self._is_learned:
            raise Error(
                f"the loss of {self._name} depends on no parameter that requires a gradient."
            )
        for text in sorted(self._warnings):
            warnings.warn(text, stacklevel=3)

        native = self._sketch.draft
        for name, size in self._dimensions.in_example.items():
            if name != draft.BATCH:
                native.declare_dimension(name, size, _LARGEST_DIMENSION)
        for (kind, excess), origin in self._sketch.conditions.items():
            native.declare_condition(kind, excess, origin)
        config = getattr(self._module.model, "config", None)
        declare_inputs(self._sketch, self._values, self._inputs.example, self._findings, config)
        weights = self._state.declare_weights(_ancestors(self._results))
        return Graph(native.finish(self._name), weights, self._module, self._inputs, self._outputs)

    def _declare_outputs(
        self, program: ExportedProgram, results: list[Value], training: bool
    ) -> None:
        form = self._outputs[training] = self._module.latest.output
        nodes = program.graph.output_node().args[0]
        numbers = []
        self._sketch.path = "output"
        for result, node in zip(results, nodes, strict=True):
            rows, axis = as_rows(result)
            numbers.append(rows.number)
            form.rows.append(Rows(axis, node.meta["val"].dtype, result.learned))
        self._sketch.draft.declare_outputs(numbers, training)

    def _export(self, training: bool) -> ExportedProgram:
        names = list(self._inputs.example)
        tensors = [self._dimensions.tensor_to_trace(name, self._device) for name in names]
        varying = [self._dimensions.varying(name) for name in names]
        with in_mode(self._module, training):
            program, watch = export(self._module, tensors, varying)
        self._problems += watch.problems
        self._warnings |= watch.warnings
        for name, constant in program.constants.items():
            if "lifted_tensor" in name and isinstance(constant, torch.Tensor):
                program.constants[name] = watch.original_of(constant)
        if training:
            self._refuse_replaced_state(program, watch.replaced)
        return program

    def _refuse_replaced_state(self, program: ExportedProgram, replaced: set[str]) -> None:
        """One that is neither saved nor read before it is assigned to is only a cache."""
        state = set(self._module.state_dict())
        state |= {
            spec.target for node, spec in _placeholders(program) if node.users and spec.target
        }
        what = (
            "the forward pass assigns to this tensor. Only batch and instance norms may keep state"
        )
        self._problems += [
            Problem(Line(), what, x.removeprefix("model.")) for x in replaced & state
        ]

    def _follow(self, program: ExportedProgram, findings: Findings) -> list[Value]:
        """Adds the program to the graph, and returns its loss or its outputs."""
        specs = program.graph_signature.input_specs
        given = [node for node, spec in _placeholders(program) if spec.target is None]
        fakes = {name: p.meta["val"] for name, p in zip(self._inputs.example, given, strict=True)}
        sizes = self._dimensions.sizes_of(fakes)
        self._problems += self._dimensions.pinned(fakes)
        if (line := batch_pinned_at(fakes)) is not None:
            self._warnings.add(
                f"{str(line) or self._name} fixes the size of the batch, so every batch "
                f"must have {self._dimensions.traced[draft.BATCH]} examples, and cannot be split."
            )

        self._sketch.path, self._sketch.line = "", Line()
        batch = []
        for name, fake in fakes.items():
            if name not in self._values:
                shape = self._dimensions.shape_of(name)
                self._values[name] = self._sketch.input(name, fake.dtype, shape)
            batch.append(Alias(self._values[name].coerce(tuple(map(sizes.size, fake.shape)))))
        held = self._held_tensors(program)
        before = {name: alias.read() for name, alias in held.items()}
        pending = iter(batch)
        arguments = [next(pending) if s.target is None else held[s.target] for s in specs]

        interpreter = Interpreter(self._sketch, self._state, sizes, findings)
        results = [alias.read() for alias in interpreter.run(program.graph_module, arguments)]
        self._problems += keep_guards(self._sketch, sizes, fakes)
        for name, alias in held.items():
            if alias.storage.value is not before[name] and "lifted_tensor" not in name:
                write = interpreter.last_writes.get(alias.storage)
                self._take_change(name, before[name], alias.storage.value, write, findings.training)
        return results

    def _held_tensors(self, program: ExportedProgram) -> dict[str, Alias]:
        """By the export's name. It has one for each name of a tied weight, and uses only one."""
        tensors: dict[str, Any] = dict(program.constants)
        tensors |= self._module.named_parameters(remove_duplicate=False)
        tensors |= self._module.named_buffers(remove_duplicate=False)
        aliases: dict[Value, Alias] = {}
        held = {}
        for spec in program.graph_signature.input_specs:
            if spec.target is None:
                continue
            try:
                value = self._state.value_of(
                    tensors[spec.target], spec.target.removeprefix("model.")
                )
            except Unsupported as refusal:
                raise Error(f"{self._name} cannot be captured: {refusal}.") from None
            held[spec.target] = aliases.setdefault(value, Alias(value))
        return held

    def _take_change(
        self, name: str, before: Value, after: Value, write: Problem | None, training: bool
    ) -> None:
        self._problems += after.problems
        try:
            if training:
                self._state.count_steps(before, after)
        except Unsupported:
            if write is not None:
                what = (
                    f"{write.what} changes {name.removeprefix('model.')} in the forward pass. Only "
                    "batch and instance norms may keep state"
                )
                self._problems.append(Problem(write.line, what, write.path))


def _placeholders(program: ExportedProgram) -> list[tuple[torch.fx.Node, InputSpec]]:
    nodes = program.graph.find_nodes(op="placeholder")
    return list(zip(nodes, program.graph_signature.input_specs, strict=True))


def _ancestors(values: Iterable[Value]) -> set[Value]:
    found = set(values)
    pending = list(found)
    while pending:
        fresh = set(pending.pop().inputs) - found
        found |= fresh
        pending += fresh
    return found
