"""Number formats for findings, captions and tables."""

import math

__all__ = [
    "MISSING_LABEL",
    "format_count",
    "format_fit_summary",
    "format_interval",
    "format_number",
    "format_percent",
]

MISSING_LABEL = "(missing)"


def format_number(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return "n/a"
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:,.0f}".replace("-", "−")
    return f"{value:#.{digits}g}".replace("-", "−")


def format_percent(fraction: float) -> str:
    """A whole percentage, with a decimal where rounding would turn "almost all" into 100%."""
    if math.isnan(fraction):
        return "n/a"
    return f"{min(fraction, 0.999):.1%}" if 0.995 <= fraction < 1 - 1e-9 else f"{fraction:.0%}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_fit_summary(summary: str) -> str:
    """An estimator's `summary_`, with the mixture component "plain" under the report's name."""
    return summary.replace("% plain", "% baseline GP")


def format_interval(value: float, low: float, high: float, is_ratio: bool = False) -> str:
    """An estimate, with its interval unless `low` is NaN."""

    def format_bound(number: float) -> str:
        is_fixed = abs(number) < 100 and (not is_ratio or number >= 0.1)
        return f"{number:z.2f}".replace("-", "−") if is_fixed else format_number(number, 2)

    text = format_bound(value)
    return text if math.isnan(low) else f"{text} ({format_bound(low)} to {format_bound(high)})"
