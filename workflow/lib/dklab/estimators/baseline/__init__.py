"""The baseline GP: a search over structures and warps, and an average of the results."""
