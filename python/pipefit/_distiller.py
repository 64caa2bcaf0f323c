"""Dataset distillation, one call at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._errors import Error
from ._settings import Settings
from ._trainer import Trainer

if TYPE_CHECKING:
    import torch

    from ._check import ModelLoss, Question, Tensors
    from ._graph import Graph

_IMAGES, _RATES = "distilled.images.", "distilled.rates."


class Distiller(Trainer):
    """Learns a few images that train a classifier well, and a learning rate for each step of that.

    It needs `inner_steps`, `inner_epochs` and `images_per_class`. `step` takes a real batch, and
    `evaluate` tests a network that is trained on the images.
    """

    __module__ = "pipefit"

    @property
    def images(self) -> torch.Tensor:
        """[inner_steps, classes * images_per_class, ...]. Under mpirun every rank must read it."""
        return self._stacked(_IMAGES)

    @property
    def labels(self) -> torch.Tensor:
        """Of the images of any one step."""
        import torch

        count = next(weight.shape[0] for weight in self._weights if weight.name == _IMAGES + "0")
        return torch.arange(count) % self._session.own_model.classes

    @property
    def learning_rates(self) -> torch.Tensor:
        """[inner_epochs, inner_steps]. Under mpirun every rank must read it."""
        from torch.nn import functional

        return functional.softplus(self._stacked(_RATES)).view(-1, self._count(_IMAGES))

    def _check_kind(self, settings: Settings) -> None:
        if settings.get("inner_steps") is None:
            raise Error("a Distiller needs inner_steps, inner_epochs and images_per_class.")
        self._is_fixed = str(settings.get("init")).lower() == "fixed"

    def _count(self, prefix: str) -> int:
        return sum(weight.name.startswith(prefix) for weight in self._weights)

    def _stacked(self, prefix: str) -> torch.Tensor:
        import torch

        with self._lock:
            return torch.stack([self._read(w) for w in self._weights if w.name.startswith(prefix)])

    def _question(self, graph: Graph, arrays: dict[str, Any], batch: Any) -> Question:
        if not self._is_fixed:
            raise Error(
                "PyTorch cannot draw the same fresh weights, so check() needs init='fixed'."
            )
        return super()._question(graph, arrays, batch)._replace(unroll=self._unroll)

    def _unroll(self, model_loss: ModelLoss, start: Tensors) -> Tensors:
        """The inner steps in PyTorch."""
        import torch

        trained = [weight for weight in self._session.own_model.weights if weight.trainable]
        weights = {name: x for name, x in start.items() if not name.startswith((_IMAGES, _RATES))}

        def put(values: list[torch.Tensor]) -> None:
            for weight, value in zip(trained, values, strict=True):
                weights.update(dict.fromkeys([weight.name, *weight.aliases], value))

        put([weights[weight.name].requires_grad_() for weight in trained])
        for update in range(self._count(_RATES)):
            images = start[f"{_IMAGES}{update % self._count(_IMAGES)}"]
            batch = {
                name: self.labels if dtype == "int64" else images
                for name, dtype in self._inputs.items()
            }
            now = [weights[weight.name] for weight in trained]
            # A norm writes to its statistics, which autograd has saved.
            own = {name: x if x.requires_grad else x.clone() for name, x in weights.items()}
            slopes = torch.autograd.grad(
                model_loss(own, batch, None), now, create_graph=True, materialize_grads=True
            )
            rate = torch.nn.functional.softplus(start[f"{_RATES}{update}"])
            put([x - rate * slope for x, slope in zip(now, slopes, strict=True)])
        return weights
