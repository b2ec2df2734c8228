"""A problem's datasets, one for each seed: building them, and their files."""

import hashlib
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dklab.data.dataset import Dataset
from dklab.data.duplicates import describe_duplicates
from dklab.data.splits import count_folds, select_fold_count, split_rows
from dklab.evaluation.records import FitFailure
from dklab.simulation.digests import DIGEST_LENGTH
from dklab.simulation.runs import Run
from dklab.study.config import SimulatorConfig, TableConfig
from dklab.utils.atomic_write import replace_atomically, write_atomically
from dklab.utils.errors import InputError
from dklab.utils.records import encode_record, load_record
lazy from dklab.io.table_loader import load_table
lazy from dklab.simulation.tables import gather_dataset

if TYPE_CHECKING:
    from dklab.study.problem_plan import ProblemPlan

__all__ = [
    "DatasetArchive",
    "DatasetSummary",
    "build_datasets",
    "compute_dataset_digest",
    "save_datasets",
    "summarize_simulator",
]

BUILT_IN_FOLD_COUNT = 5  # the default study repeats them for each seed, and must be quick
MIN_TRAIN_ROW_COUNT = 5
MIN_CURVE_ROW_COUNT = 15
CURVE_FOLD_COUNT = 5

type DatasetOutcome = Dataset | FitFailure


@dataclass(frozen=True)
class DatasetSummary:
    """What later rules need to know without loading the rows: the content of dataset.json.

    Attributes
    ----------
    train_row_count : the nominal size of a full training set
    fold_count : how many of the requested folds the data allow
    curve_sizes : the smaller training sizes of the learning curve
    curve_fold_count : its number of folds, if it needs fewer than `fold_count`
    digests : of each seed's dataset, which key its fits
    """

    description: str
    train_row_count: int
    fold_count: int = 1
    requested_fold_count: int = 1
    curve_sizes: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
    curve_fold_count: int | None = None

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps(asdict(self), indent=1))

    @classmethod
    def load(cls, path: Path) -> DatasetSummary:
        return cls(**json.loads(path.read_bytes()))


def build_datasets(
    problem: ProblemPlan, runs: Sequence[Run] = ()
) -> tuple[DatasetSummary, Iterator[tuple[int, DatasetOutcome]]]:
    """Return the summary and each seed's dataset. Iterating fills in the summary's digests."""
    config = problem.config
    datasets: Iterable[tuple[int, DatasetOutcome]]
    if isinstance(config, TableConfig):
        data, summary = _build_table_dataset(config)
        datasets = [(0, data)]
    elif isinstance(config, SimulatorConfig):
        summary = summarize_simulator(config)
        datasets = [(0, outcome := _build_simulator_dataset(config, runs))]
        summary.notes.extend(outcome.notes if isinstance(outcome, Dataset) else [])
    else:
        summary = _summarize_built_in(problem)
        datasets = ((seed, problem.built_in.make_dataset(seed)) for seed in problem.dataset_seeds)
    return summary, _record_digests(datasets, summary)


def _summarize_built_in(problem: ProblemPlan) -> DatasetSummary:
    source = problem.built_in
    if problem.formula:
        return DatasetSummary(source.description, source.train_row_count)
    fold_count = select_fold_count(problem.config.folds, source.row_count, BUILT_IN_FOLD_COUNT)
    train_row_count = source.row_count * (fold_count - 1) // fold_count
    return DatasetSummary(source.description, train_row_count, fold_count, fold_count)


def _build_table_dataset(config: TableConfig) -> tuple[Dataset, DatasetSummary]:
    data = load_table(config.path, config.read_settings)
    requested_count = select_fold_count(config.folds, len(data.y))
    fold_count = count_folds(data, requested_count)
    if config.folds != "auto":  # of the user's own folds, only the first are then used
        fold_count = min(fold_count, requested_count)
    row_counts = [len(split_rows(data, 0, fold, requested_count)[0]) for fold in range(fold_count)]
    if (smallest := min(row_counts)) < MIN_TRAIN_ROW_COUNT:
        raise InputError(
            f"Fold {row_counts.index(smallest)} of {config.name!r} has {smallest} training rows "
            f"when split by {data.scheme}; at least {MIN_TRAIN_ROW_COUNT} are required."
        )
    data.notes.extend(describe_duplicates(data))
    train_row_count = sum(row_counts) // fold_count
    if isinstance(sizes := config.sizes, str):
        sizes = [train_row_count // divisor for divisor in (8, 4, 2)]
        sizes = [size for size in sizes if size >= MIN_CURVE_ROW_COUNT]
    summary = DatasetSummary(
        f"{data.target} from {len(data.columns)} inputs, in {len(data.y):,} rows.",
        train_row_count,
        fold_count,
        requested_count,
        sorted(size for size in sizes if size < train_row_count),
        data.notes,
    )
    is_resplittable = config.folds == "auto" and data.scheme == "random"
    return data, _reduce_curve_folds(summary) if is_resplittable else summary


def _reduce_curve_folds(summary: DatasetSummary) -> DatasetSummary:
    """Many folds serve to keep training sets large, which those of a learning curve are not."""
    fits_fewer_folds = max(summary.curve_sizes, default=0) <= summary.train_row_count * 2 / 3
    if summary.fold_count > CURVE_FOLD_COUNT and fits_fewer_folds:
        return replace(summary, curve_fold_count=CURVE_FOLD_COUNT)
    return summary


def _build_simulator_dataset(config: SimulatorConfig, runs: Sequence[Run]) -> DatasetOutcome:
    """A simulator without enough successful runs fails its own fits, and no other problem's."""
    try:
        return gather_dataset(config.spec, runs)
    except InputError as error:
        return FitFailure(str(error))


def summarize_simulator(config: SimulatorConfig) -> DatasetSummary:
    *sizes, run_count = config.sizes
    fold_count = select_fold_count(config.folds, run_count)
    train_row_count = run_count * (fold_count - 1) // fold_count
    summary = DatasetSummary(
        f"{config.target} from {', '.join(config.spec.space.names)}, in {run_count:,} runs.",
        train_row_count,
        fold_count,
        fold_count,
        [size for size in sizes if size < train_row_count],
    )
    return _reduce_curve_folds(summary) if config.folds == "auto" else summary


def _record_digests(
    datasets: Iterable[tuple[int, DatasetOutcome]], summary: DatasetSummary
) -> Iterator[tuple[int, DatasetOutcome]]:
    """Pass the datasets on, and add each one's digest to `summary`."""
    for seed, data in datasets:
        summary.digests[str(seed)] = compute_dataset_digest(data)
        yield seed, data


def compute_dataset_digest(data: DatasetOutcome) -> str:
    """Notes affect no fit."""
    content = encode_record(replace(data, notes=[]) if isinstance(data, Dataset) else data)
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def save_datasets(datasets: Iterable[tuple[int, DatasetOutcome]], path: Path) -> None:
    """Write a member for each seed, so that neither side holds 10,000 datasets in memory."""
    with (
        replace_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        for seed, data in datasets:
            archive.writestr(zipfile.ZipInfo(f"seed-{seed}.npz"), encode_record(data))


class DatasetArchive:
    """Reads what `save_datasets` wrote, keeping the last dataset, which most fits share."""

    def __init__(self, path: Path) -> None:
        self._root = zipfile.Path(path)
        self._loaded: dict[int, DatasetOutcome] = {}

    def load(self, seed: int) -> DatasetOutcome:
        if seed not in self._loaded:
            member = self._root / f"seed-{seed}.npz"
            self._loaded = {seed: load_record(member, Dataset | FitFailure)}
        return self._loaded[seed]

    def get_dataset(self, seed: int) -> Dataset:
        """Raise the recorded error if the dataset could not be made."""
        if isinstance(data := self.load(seed), FitFailure):
            raise InputError(data.error)
        return data
