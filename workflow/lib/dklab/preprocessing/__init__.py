"""Transforms that are fitted on training rows and applied to new ones."""
