"""The options that resolve an ambiguous file, and what has been detected in it so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

__all__ = ["ReadOptions"]


@dataclass
class ReadOptions:
    """The four arguments are keys of a table in a study, and options of the command line.

    An instance belongs to one file. Reading stores what it detects here, so that every chunk is
    parsed alike.

    Attributes
    ----------
    date_formats : the format detected for each date column, by name
    notes : decisions about the file that the user should see, as sentences
    """

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None  # "." or ","
    date_order: str | None = None  # "dmy", "mdy" or "ymd"
    delimiter: str | None = field(default=None, init=False)
    date_formats: dict[str, str] = field(default_factory=dict, init=False)
    notes: list[str] = field(default_factory=list, init=False)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> ReadOptions:
        keys = ("encoding", "sheet", "decimal", "date_order")
        return cls(**{key: settings[key] for key in keys if settings.get(key)})
