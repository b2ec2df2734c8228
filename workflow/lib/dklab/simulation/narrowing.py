"""Keeping a design's runs when its ranges are narrowed."""

import math
from dataclasses import replace
from pathlib import Path

from dklab.simulation.input_space import Input
from dklab.simulation.spec import SimulatorSpec
from dklab.simulation.store import RunStore
lazy from dklab.simulation.legacy_import import LegacyImporter

__all__ = ["resolve_sampled_inputs"]

MIN_ACCEPTED_FRACTION = 1e-3  # below this, hardly any run is kept, and rejection is slow


def resolve_sampled_inputs(spec: SimulatorSpec, store_directory: Path | str) -> SimulatorSpec:
    """Continue the sequence of the narrowest earlier design that contains `spec`'s ranges.

    Ranges that have been run keep their own sequence.
    """
    store, inputs = RunStore(spec, store_directory), spec.space.inputs

    def compute_fraction(wider: tuple[Input, ...]) -> float:
        if tuple(each.name for each in wider) != spec.space.names:
            return 0
        return math.prod(map(Input.compute_fraction, inputs, wider, strict=True))

    spaces = [
        space
        for space in store.read_spaces()
        if compute_fraction(space.inputs)
        and compute_fraction(space.sampled_inputs or space.inputs) >= MIN_ACCEPTED_FRACTION
    ]
    if not spaces or LegacyImporter(spec, store, lambda: None).has_design(spec.design):
        return spec
    closest = max(spaces, key=lambda each: (each.inputs == inputs, compute_fraction(each.inputs)))
    sampled_inputs = closest.sampled_inputs or closest.inputs
    if sampled_inputs == inputs:
        return spec
    return replace(spec, space=replace(spec.space, sampled_inputs=sampled_inputs))
