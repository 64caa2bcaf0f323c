"""Fetches a session's outputs, and runs the loss in Python on them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from . import _native
from ._errors import Error
from ._python_loss import InPython, differentiate, scalar_of

if TYPE_CHECKING:
    from ._graph import Graph


class Outputs:
    """Under mpirun every rank runs the loss, so that all keep the same random state."""

    def __init__(self, session: _native.Session, graph: Graph, loss: InPython) -> None:
        self._session, self._graph, self._loss = session, graph, loss

    def differentiate(
        self, occasion: _native.Occasion, arrays: dict[str, Any], batch: Any
    ) -> tuple[float, dict[int, torch.Tensor]]:
        graph, rows = self._graph, self._fetch(occasion, arrays)
        with self._failing_together():
            return differentiate(
                self._loss,
                graph._module,
                graph._outputs[True],
                rows,
                graph._form.target(batch),
                is_trial=occasion == _native.Occasion.TRIAL,
            )

    def evaluate(self, arrays: dict[str, Any], batch: Any) -> tuple[float, int]:
        """The loss of a batch of any size, and that size."""
        if False not in self._graph._outputs:
            raise Error("this model has no evaluation graph, so it cannot be evaluated.")
        size, most = max(map(len, arrays.values())), self._session.batch
        if size > most and (mixing := self._session.model.mixing):
            self._session.refuse(
                f"the batch has {size} examples and the job's has {most}, but it cannot be split: "
                f"{mixing}. Evaluate smaller batches."
            )
        parts = [
            self._fetch(
                _native.Occasion.EVALUATION,
                {name: array[first : first + most] for name, array in arrays.items()},
            )
            for first in range(0, max(size, 1), most)
        ]
        with self._failing_together(), torch.no_grad():
            rows = [torch.cat(pieces) for pieces in zip(*parts, strict=True)]
            output = self._graph._outputs[False].restore(rows)
            loss = float(scalar_of(self._loss, output, self._graph._form.target(batch)))
        return self._session.agreed(loss), size

    def _fetch(self, occasion: _native.Occasion, arrays: dict[str, Any]) -> list[torch.Tensor]:
        rows: list[torch.Tensor] = []

        def empty(dtype: str, shape: list[int]) -> torch.Tensor:
            rows.append(torch.empty(shape, dtype=getattr(torch, dtype), device="cpu"))
            return rows[-1]

        self._session.forward(occasion, arrays, empty)
        return rows

    @contextlib.contextmanager
    def _failing_together(self) -> Iterator[None]:
        """The other ranks get an Error in their next call, and this one its own exception."""
        try:
            yield
        except Exception as error:
            with contextlib.suppress(Error):
                self._session.refuse(f"the loss in Python raised {type(error).__name__}: {error}")
            raise
