"""Which file and target a saved model belongs to, so that no study replaces another's model."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from dklab.simulation.digests import hash_file
from dklab.study.config import SimulatorConfig, TableConfig
from dklab.study.plan import StudyPlan
from dklab.utils.atomic_write import write_atomically
from dklab.utils.errors import InputError

__all__ = ["check_saved_models", "has_foreign_model", "load_origin", "save_origin"]


@dataclass(frozen=True)
class Origin:
    """The content of the .json file beside a saved model. `path` is as in the config."""

    path: str
    content: str | None
    target: str

    def is_same_problem(self, other: Origin) -> bool:
        """An edited file, or a moved one, is the same problem; one that is both is not."""
        is_same_path = Path(self.path).resolve() == Path(other.path).resolve()
        is_same_file = is_same_path or self.content == other.content
        return is_same_file and self.target == other.target


def _get_origin(plan: StudyPlan, config: TableConfig | SimulatorConfig) -> Origin:
    content = (
        plan.get_table_digest(config) if isinstance(config, TableConfig) else hash_file(config.path)
    )
    return Origin(str(config.path), content, config.target)


def save_origin(plan: StudyPlan, problem: str, path: Path) -> None:
    config = plan.problems[problem].config
    assert isinstance(config, TableConfig | SimulatorConfig)
    write_atomically(path, json.dumps(asdict(_get_origin(plan, config))))


def load_origin(model_path: Path) -> Origin | None:
    try:
        return Origin(**json.loads(model_path.with_suffix(".json").read_bytes()))
    except OSError, ValueError, TypeError:
        return None


def has_foreign_model(plan: StudyPlan) -> bool:
    """Whether the study's directory has another problem's model under one of its names."""
    return any(
        isinstance(config, TableConfig | SimulatorConfig)
        and (path := plan.get_model_path(config.name)).exists()
        and (saved := load_origin(path)) is not None
        and not saved.is_same_problem(_get_origin(plan, config))
        for config in plan.config.problems
    )


def check_saved_models(plan: StudyPlan) -> None:
    if has_foreign_model(plan):
        raise InputError(
            f"{plan.directory} holds the model of another file or target. Give this study "
            "another name, or delete that directory to replace it."
        )
