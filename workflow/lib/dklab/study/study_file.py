"""Structural limits on a study file, checked before anything expands its aliases."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from dklab.utils.errors import InputError

__all__ = ["check_config_size", "check_study_file"]

MAX_FILE_BYTES = 1_000_000
MAX_VALUE_COUNT = 300_000
MAX_DEPTH = 20


def check_study_file(path: Path) -> None:
    """Reject a file that Snakemake would misread, or would not finish reading."""
    if not path.is_file():
        raise InputError(f"There is no study file {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_FILE_BYTES:,} bytes for a study file.")
    try:
        text = path.read_text(encoding="utf-8")
        root = yaml.compose(text, yaml.SafeLoader)
        _check_tree_size(root, _get_child_nodes)
        content = yaml.safe_load(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it with that encoding.") from error
    except RecursionError:
        raise InputError(f"{path} is nested more than {MAX_DEPTH} levels deep.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold settings such as `problems: [hidden_regime]`.")


def check_config_size(config: Mapping[str, Any]) -> None:
    """Apply the same limits to a config that is already loaded."""

    def get_children(value: Any) -> Iterable[Any]:
        if isinstance(value, Mapping):
            return value.values()
        return value if isinstance(value, list | tuple) else ()

    _check_tree_size(config, get_children)


def _check_tree_size(root: Any, get_children: Callable[[Any], Iterable[Any]]) -> None:
    stack, value_count = [(root, 0)], 0
    while stack:
        value, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise InputError(
                f"The config is nested more than {MAX_DEPTH} levels deep, or contains itself."
            )
        children = [(child, depth + 1) for child in get_children(value)]
        stack += children
        if (value_count := value_count + len(children)) > MAX_VALUE_COUNT:
            raise InputError(
                f"The config has more than {MAX_VALUE_COUNT:,} values, counting each use of an "
                "alias."
            )


def _get_child_nodes(node: yaml.Node | None) -> Iterable[yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return node.value if isinstance(node, yaml.SequenceNode) else ()
    key_lines: dict[str, int] = {}
    for key, _ in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"The key on line {line} is a list or a mapping, not a name.")
        if key.value in key_lines:  # PyYAML would silently keep the last value
            raise InputError(
                f"The key {key.value!r} occurs twice, on lines {key_lines[key.value]} and {line}."
            )
        key_lines[key.value] = line
    return [value for _, value in node.value]
