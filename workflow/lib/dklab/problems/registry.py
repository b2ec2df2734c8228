"""The built-in problems. Each is the `PROBLEM` of the module that has its name."""

__all__ = ["BUILT_IN", "get_import_path"]

BUILT_IN = (
    "warmup",
    "hidden_regime",
    "mccormick",
    "diabetes",
    "rotated_regime",
    "circular_regime",
    "kink",
    "friedman1",
    "ridge",
    "pure_noise",
    "borrowing_limit",
    "retirement",
    "black_scholes",
    "brock_mirman",
)


def get_import_path(name: str) -> str:
    """The problem's import path, for `pkgutil.resolve_name`."""
    return f"dklab.problems.{name}:PROBLEM"
