"""Nested plain data with arrays in it, as JSON text beside a flat set of arrays. No pickle."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

__all__ = ["pack_arrays", "unpack_arrays"]


def pack_arrays(data: Any) -> tuple[str, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}

    def encode_item(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        if not isinstance(item, bytes | np.ndarray):
            raise TypeError(f"{item!r} cannot be stored as plain data.")
        name = str(len(arrays))
        if isinstance(item, bytes):
            arrays[name] = np.frombuffer(item, np.uint8)
            return {"$bytes": name}
        arrays[name] = np.asarray(item, order="C")
        return {"$array": name}

    return json.dumps(data, default=encode_item), arrays


def unpack_arrays(text: str, arrays: Mapping[str, np.ndarray]) -> Any:
    def decode_item(item: dict[str, Any]) -> Any:
        if "$bytes" in item:
            return arrays[item["$bytes"]].tobytes()
        return arrays[item["$array"]] if "$array" in item else item

    return json.loads(text, object_hook=decode_item)
