"""A captured model."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from . import _native
from ._folder import save_folder

if TYPE_CHECKING:
    import torch

    from ._capture.inputs import Inputs
    from ._capture.tracing import WithLoss


class Graph:
    """What `capture` returns. It refers to the model's own tensors, and copies none."""

    def __init__(
        self,
        model: _native.Model,
        weights: dict[str, torch.Tensor] | None,
        with_loss: WithLoss,
        form: Inputs,
    ) -> None:
        self._model = model
        self._weights = weights  # None on the meta device.
        self._module = with_loss.model
        self._with_loss = with_loss
        self._form = form

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model folder. A model on the meta device saves no weights."""
        now = self._module.state_dict(keep_vars=True)  # to() may have replaced the tensors.
        weights = self._weights and {name: now.get(name, x) for name, x in self._weights.items()}
        save_folder(self._model, weights, path)

    def __repr__(self) -> str:
        return f"<pipefit.Graph of {type(self._module).__name__}({', '.join(self._form.example)})>"

    def _inputs(self, batch: Any) -> dict[str, torch.Tensor]:
        return self._form.tensors(batch)

    def _torch_loss(self, batch: Any, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
        """In training mode, with these in place of the parameters and buffers of their names."""
        import torch

        from ._capture.fixes import without_cache, without_checkpoints
        from ._capture.tracing import in_mode

        # A module with two names must be given its tensors once, or it would keep them afterwards.
        paths = {path for path, _ in self._module.named_modules()}
        replaced = {f"model.{k}": x for k, x in tensors.items() if k.rpartition(".")[0] in paths}
        inputs = tuple(self._inputs(batch).values())
        with (
            in_mode(self._with_loss, training=True),
            without_cache(self._with_loss),
            without_checkpoints(),
        ):
            loss: torch.Tensor = torch.func.functional_call(
                self._with_loss, replaced, inputs, tie_weights=False
            )
        return loss
