"""Estimating a simulator's inputs from observed outputs, through its surrogates."""
