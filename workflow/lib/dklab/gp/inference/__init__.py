"""Optimizers and samplers of a GP model's parameters."""
