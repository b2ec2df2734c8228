"""Saving and loading the dataclasses that stages exchange, without pickle.

A file is an .npz archive with a JSON tree and one flat array per dtype, so 10,000 small arrays
cost no more archive members than one.
"""

import io
import json
import zipfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from math import prod
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeForm, get_origin
from zipfile import BadZipFile

import numpy as np

from dklab.utils.atomic_write import write_atomically
from dklab.utils.errors import InputError

__all__ = ["DamagedRecordError", "encode_record", "load_record", "save_record"]


class DamagedRecordError(InputError):
    """The file is truncated, corrupt, or holds a record of another type."""


def save_record(record: object, path: Path | str) -> None:
    write_atomically(Path(path), encode_record(record))


def encode_record(record: object, compress: bool = False) -> bytes:
    """Serialize a record. The bytes depend on its content alone."""
    chunks: dict[str, list[np.ndarray]] = defaultdict(list)
    offsets: Counter[str] = Counter()

    def encode_value(value: Any) -> Any:
        """A scalar is itself; anything else is a list whose first element names its type."""
        match value:
            case None | str() | int() | float():
                return value
            case np.generic():
                return value.item()
            case np.ndarray():
                dtype = value.dtype.str
                chunks[dtype].append(value.ravel())
                offsets[dtype] += value.size
                return ["array", dtype, offsets[dtype] - value.size, value.shape]
            case bytes():
                return ["bytes", encode_value(np.frombuffer(value, np.uint8))]
            case Path():
                return ["path", str(value)]
            case list() | tuple():
                return ["list" if isinstance(value, list) else "tuple", *map(encode_value, value)]
            case Mapping():
                return [
                    "dict",
                    *([encode_value(key), encode_value(item)] for key, item in value.items()),
                ]
        if not is_dataclass(value):
            raise TypeError(f"A record cannot hold a value of type {type(value).__name__}.")
        values = {each.name: encode_value(getattr(value, each.name)) for each in fields(value)}
        return ["record", f"{type(value).__module__}:{type(value).__qualname__}", values]

    tree = np.frombuffer(json.dumps(encode_value(record)).encode(), np.uint8)
    arrays = {dtype: np.concatenate(parts) for dtype, parts in chunks.items()}
    buffer = io.BytesIO()
    (np.savez_compressed if compress else np.savez)(buffer, allow_pickle=False, tree=tree, **arrays)
    return buffer.getvalue()


def load_record[T](path: Path | zipfile.Path | str, expected_type: TypeForm[T]) -> T:
    """Load a record of a class, a union of classes or a container such as `list[Fit]`."""

    def decode_node(node: Any) -> Any:
        if not isinstance(node, list):
            return node
        match node:
            case ["record", import_path, values]:
                record_class = _resolve_record_class(import_path)
                return record_class(**{name: decode_node(value) for name, value in values.items()})
            case ["array", dtype, offset, shape]:
                return arrays[dtype][offset : offset + prod(shape)].reshape(shape).copy()
            case ["bytes", array]:
                return decode_node(array).tobytes()
            case ["path", text]:
                return Path(text)
            case ["dict", *pairs]:
                return {decode_node(key): decode_node(value) for key, value in pairs}
        return {"list": list, "tuple": tuple}[node[0]](map(decode_node, node[1:]))

    try:
        with (Path(path) if isinstance(path, str) else path).open("rb") as file:
            arrays = dict(np.load(file))
        record = decode_node(json.loads(arrays["tree"].tobytes()))
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise DamagedRecordError(f"{path} is not a valid record file: {error}") from error
    origin: Any = get_origin(expected_type)
    if not isinstance(record, origin if origin in (list, tuple, dict) else expected_type):  # type: ignore[arg-type]
        raise DamagedRecordError(f"{path} holds a {type(record).__name__}, not {expected_type}.")
    return record


@cache
def _resolve_record_class(import_path: str) -> Any:
    """Only dklab's dataclasses are instantiated, so that a file cannot run other code."""
    if not import_path.startswith("dklab.") or not is_dataclass(cls := resolve_name(import_path)):
        raise TypeError(f"{import_path!r} is not a dklab dataclass.")
    return cls
