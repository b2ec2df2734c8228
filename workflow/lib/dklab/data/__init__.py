"""Datasets, and the rules for splitting their rows."""
