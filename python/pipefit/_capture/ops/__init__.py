"""Our form of each PyTorch op. One that is not here is tried through PyTorch's decomposition."""

from . import (  # noqa: F401  Each module registers its ops.
    attention,
    creation,
    elementwise,
    images,
    indexing,
    losses,
    norms,
    products,
    randomness,
    reductions,
    views,
)
from .registry import Call, Findings, handler_of

__all__ = ["Call", "Findings", "handler_of"]
