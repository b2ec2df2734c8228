"""A fitted ensemble, prepared for prediction: all that does not depend on a row is precomputed.

This code runs on NumPy arrays, on tensors of either precision, under autograd, and in an export.
Rows are the last axis throughout, so that every operation is vectorized over them.
"""
