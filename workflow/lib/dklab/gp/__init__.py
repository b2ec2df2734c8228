"""Gaussian-process mathematics on batches of torch tensors."""
