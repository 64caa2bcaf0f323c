"""A captured model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _native
from ._folder import save_folder

if TYPE_CHECKING:
    import torch

    from ._capture.inputs import Inputs
    from ._capture.tracing import WithLoss
    from ._outputs import Outputs
    from ._python_loss import Output


class Graph:
    """What `capture` returns. It refers to the model's own tensors, and copies none."""

    def __init__(
        self,
        model: _native.Model,
        weights: dict[str, torch.Tensor] | None,
        with_loss: WithLoss,
        form: Inputs,
        outputs: dict[bool, Output],
    ) -> None:
        self._model = model
        self._weights = weights  # None on the meta device.
        self._module = with_loss.model
        self._with_loss = with_loss
        self._form = form
        self._outputs = outputs  # For a loss in Python, by whether the model trains.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model folder. A model on the meta device saves no weights."""
        now = self._module.state_dict(keep_vars=True)  # to() may have replaced the tensors.
        weights = self._weights and {name: now.get(name, x) for name, x in self._weights.items()}
        save_folder(self._model, weights, path)

    def __repr__(self) -> str:
        return f"<pipefit.Graph of {type(self._module).__name__}({', '.join(self._form.example)})>"

    def _outputs_of(self, session: _native.Session) -> Outputs | None:
        from ._outputs import Outputs

        loss = self._with_loss.python_loss
        return Outputs(session, self, loss) if loss else None

    def _inputs(self, batch: Any) -> dict[str, torch.Tensor]:
        return self._form.tensors(batch)

    def _torch_loss(
        self, inputs: Mapping[str, torch.Tensor], tensors: Mapping[str, torch.Tensor], target: Any
    ) -> torch.Tensor:
        """In training mode, with these in place of the parameters and buffers of their names."""
        import torch

        from ._capture.fixes import without_cache, without_checkpoints
        from ._capture.tracing import in_mode
        from ._python_loss import scalar_of

        # A module with two names must be given its tensors once, or it would keep them afterwards.
        paths = {path for path, _ in self._module.named_modules()}
        replaced = {f"model.{k}": x for k, x in tensors.items() if k.rpartition(".")[0] in paths}
        batch = tuple(inputs[name] for name in self._form.example)
        with (
            in_mode(self._with_loss, training=True),
            without_cache(self._with_loss),
            without_checkpoints(),
        ):
            results: tuple[torch.Tensor, ...] = torch.func.functional_call(
                self._with_loss, replaced, batch, tie_weights=False
            )
        if loss := self._with_loss.python_loss:
            return scalar_of(loss, self._with_loss.latest.output.fill(results), target)
        return results[0]
