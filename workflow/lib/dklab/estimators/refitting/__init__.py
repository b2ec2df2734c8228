"""Fits that start from a fitted mixture: new targets under its kernel, and warm starts."""
