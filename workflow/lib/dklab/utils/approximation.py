"""A scope in which predictions may trade precision for speed, whatever their batch size."""

from contextvars import ContextVar

__all__ = ["ALLOWS_APPROXIMATION"]

# For sampling and training, whose own error is far larger. `BatchPredictor` bounds the change.
ALLOWS_APPROXIMATION = ContextVar("allows_approximation", default=False)
