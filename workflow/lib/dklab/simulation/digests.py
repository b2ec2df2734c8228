"""The digests in the run store's keys. Changing either function would orphan all stored runs."""

import hashlib
import json
from pathlib import Path
from typing import Any

from dklab.utils.errors import InputError

__all__ = ["DIGEST_LENGTH", "hash_file", "hash_json"]

DIGEST_LENGTH = 24


def hash_json(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def hash_file(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
