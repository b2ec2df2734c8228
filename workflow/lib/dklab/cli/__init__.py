"""The `dklab` command."""
