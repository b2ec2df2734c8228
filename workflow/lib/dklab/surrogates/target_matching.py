"""Finding the model of each observed target, among models given in any of several forms."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from dklab.analysis.calibration.observations import Observations
from dklab.serialization.model_file import Savable, load
from dklab.surrogates.table_model import TableModel, split_targets
from dklab.utils.errors import InputError, make_unknown_name_error

__all__ = ["match_models"]


class _Candidate(NamedTuple):
    """The model of one target. Its `target` is empty if it was fitted to an unnamed array.

    `aliases` are what the user may call it then: its file's stem, or its index.
    """

    model: TableModel
    aliases: tuple[str, ...] = ()


def match_models(models: Any, observations: Observations) -> tuple[list[TableModel], Observations]:
    """Return a model for each observed target, and the observations with the models' spelling."""
    candidates = list(_iterate_candidates(models))
    names = [each.model.target for each in candidates if each.model.target]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Several models predict {repeated[0]!r}. Pass one of them or, in Python, a mapping "
            "from each target's name to its model."
        )
    observations = observations.normalize_targets(names)
    for each in candidates:
        if value_names := getattr(each.model.estimator, "value_names_", None):
            target = each.model.target or each.aliases[-1]
            observations = observations.locate_values(target, value_names)
    matched = {each.model.target: each.model for each in candidates if each.model.target}
    unnamed = [each for each in candidates if not each.model.target]
    for name in observations.target_names:
        indices = [index for index, each in enumerate(unnamed) if name in each.aliases]
        if name not in matched and len(indices) == 1:
            matched[name] = unnamed.pop(indices[0]).model
    unmatched_names = [name for name in observations.target_names if name not in matched]
    if unmatched_names and not unnamed:
        raise make_unknown_name_error("observed target", unmatched_names[0], matched)
    if unmatched_names and len(unmatched_names) != len(unnamed):
        raise InputError(
            f"The observed targets {unmatched_names} cannot be matched in order to {len(unnamed)} "
            f"unnamed ones. Call those {[each.aliases[-1] for each in unnamed]}."
        )
    matched |= {name: each.model for name, each in zip(unmatched_names, unnamed, strict=False)}
    if len(unmatched_names) > 1:
        observations.notes.append(
            f"The models have no target names, so they were taken as {unmatched_names}, in order."
        )
    if unused_names := [name for name in names if name not in observations.targets]:
        observations.notes.append(f"No value is observed for {', '.join(unused_names)}.")
    return [replace(matched[name], target=name) for name in observations.target_names], observations


def _iterate_candidates(models: Any) -> Iterator[_Candidate]:
    if isinstance(models, Mapping):
        entries = list(models.items())
    else:
        entries = [
            (None, each) for each in (models if isinstance(models, list | tuple) else [models])
        ]
    if not entries:
        raise InputError("models is empty. Pass at least one fitted model.")
    index = 0
    for key, source in entries:
        is_file = isinstance(source, str | PathLike)
        _check_model(whole := load(source) if is_file else source)
        parts = split_targets(whole)
        keys = key if isinstance(key, tuple) else [key]
        if key is not None and len(keys) != len(parts):
            raise InputError(f"The key {key!r} must name each of its model's {len(parts)} targets.")
        for offset, part in enumerate(parts):
            stems = [Path(source).stem] if is_file and len(parts) == 1 else []
            model = part if key is None else replace(part, target=str(keys[offset]))
            yield _Candidate(model, (*stems, str(index), f"y{index}"))
            index += 1


def _check_model(model: Any) -> None:
    if not isinstance(model, Savable):
        raise InputError(f"Each model must be one of dklab's, or its file, not {model!r:.100}.")
    if not isinstance(model, TableModel):
        check_is_fitted(model)
