"""The settings of a loop in which a model chooses its own runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from dklab.simulation.designs import Design

__all__ = ["TEST_DESIGN", "ActiveConfig", "Goal", "RoundDesign"]

type Goal = Literal["error", "minimize", "maximize"]
type RoundDesign = Literal["sobol", "chosen"]

TEST_DESIGN = Design("random", seed=1)


@dataclass(frozen=True)
class ActiveConfig:
    """The fields are the keys of a study's `active` mapping."""

    start: int = 20
    batch: int = 10
    runs: int = 120
    test: int = 100
    goal: Goal | Literal["calibrate"] = "error"

    @classmethod
    def from_mapping(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**settings)

    def list_run_counts(self) -> list[int]:
        """List the number of runs after each round of the loop."""
        return [*range(self.start, self.runs, self.batch), self.runs]

    def list_rounds(self) -> list[tuple[RoundDesign, int]]:
        """List the (design, run count) pairs to score: the Sobol baseline, then the loop."""
        run_counts = self.list_run_counts()
        sobol_counts = sorted({*run_counts[::2], self.runs, 2 * self.runs})
        rounds: list[tuple[RoundDesign, int]] = [("sobol", count) for count in sobol_counts]
        return rounds + [("chosen", count) for count in run_counts]

    def list_designs(self, seed: int) -> list[tuple[Design, int]]:
        """List the (design, run count) pairs that a simulator's loop runs without a model."""
        # A calibration's test runs are drawn from its posterior.
        test_designs = [] if self.goal == "calibrate" else [(TEST_DESIGN, self.test)]
        return [(Design("sobol", seed), 2 * self.runs), *test_designs]
