"""Variance-based sensitivity analysis of a fitted model."""
