"""A fitted model as a PyTorch module, exactly or distilled."""
