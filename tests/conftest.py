# Before PyTorch, so that idle OpenMP threads do not spin on the cores of the other workers.
import pipefit  # noqa: F401
