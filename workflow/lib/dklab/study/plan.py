"""What one invocation of the workflow works on. The submitting process saves it for its jobs."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dklab.simulation.digests import hash_file
from dklab.simulation.narrowing import resolve_sampled_inputs
from dklab.simulation.spec import SimulatorSpec
from dklab.simulation.store import RUNS_DIRECTORY_NAME, compute_fingerprint
from dklab.study.cache import FitCache
from dklab.study.config import (
    CalibrationConfig,
    ProblemConfig,
    SimulatorConfig,
    StudyConfig,
    TableConfig,
)
from dklab.study.fingerprints import CodeFingerprint, compute_code_fingerprint
from dklab.study.manifests import STATE_DIRECTORY_NAME, ManifestStore
from dklab.study.problem_plan import ProblemPlan
from dklab.utils.errors import InputError

__all__ = ["PLAN_FILE", "ExecutionSettings", "StudyPlan", "TableState"]

PLAN_FILE = f"{STATE_DIRECTORY_NAME}/plan.npz"
# A larger table is hashed again only if its inode changed; ctime cannot be set back.
ALWAYS_HASHED_BYTES = 50_000_000
MAX_PREVIEW_BYTES = 20_000_000


@dataclass(frozen=True)
class ExecutionSettings:
    """Snakemake's options, which a job on another host cannot see."""

    device: str = "cpu"
    gpu_count: int = 0
    is_local: bool = True
    retry_count: int = 0
    force_all: bool = False
    forced_targets: tuple[str, ...] = ()  # rule names and output paths


@dataclass
class TableState:
    """A table's file. `digest` is None until something needs it."""

    byte_count: int
    inode_state: tuple[int, ...] = ()
    digest: str | None = None
    is_generated: bool = False  # by a rule of the calling workflow

    @property
    def is_previewed(self) -> bool:
        """Whether the submitting process reads the table too, to report on it before any job."""
        return not self.is_generated and self.byte_count <= MAX_PREVIEW_BYTES

    @classmethod
    def from_path(cls, path: Path, previous: TableState | None = None) -> TableState:
        if not path.is_file():
            return cls(0)
        status = path.stat()
        if status.st_size <= ALWAYS_HASHED_BYTES:
            return cls(status.st_size)
        state = cls(status.st_size, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))
        return previous if previous and previous.inode_state == state.inode_state else state


@dataclass(eq=False)
class StudyPlan:
    """A config with the state of the files and the code that it refers to.

    `tables`, `simulators`, `simulator_digests` and `code` are filled on first use, so that only the
    submitting host computes them and a job cannot disagree with it.
    """

    config: StudyConfig
    results_directory: Path = Path("results")
    reports_directory: Path = Path("reports")
    execution: ExecutionSettings = field(default_factory=ExecutionSettings)
    tables: dict[Path, TableState] = field(default_factory=dict)
    simulators: dict[str, SimulatorSpec] = field(default_factory=dict)
    simulator_digests: dict[str, str] = field(default_factory=dict)
    code: dict[str, CodeFingerprint] = field(default_factory=dict)

    @property
    def directory(self) -> Path:
        return self.results_directory / self.config.name

    @property
    def report_path(self) -> Path:
        return self.reports_directory / f"{self.config.name}.html"

    @property
    def runs_directory(self) -> Path:
        return self.results_directory / RUNS_DIRECTORY_NAME

    @cached_property
    def cache(self) -> FitCache:
        return FitCache(self.results_directory)

    @cached_property
    def manifests(self) -> ManifestStore:
        return ManifestStore(self.directory)

    @cached_property
    def problems(self) -> dict[str, ProblemPlan]:
        return {
            problem.name: ProblemPlan(
                problem,
                self.config,
                self.execution.device,
                self.get_table(problem).byte_count if isinstance(problem, TableConfig) else 0,
            )
            for problem in self.config.problems
        }

    def get_model_path(self, problem: str) -> Path:
        return self.directory / "models" / f"{problem}.safetensors"

    def get_summary_path(self, problem: str) -> Path:
        return self.directory / problem / "dataset.json"

    def get_table(self, problem: TableConfig | CalibrationConfig) -> TableState:
        if problem.path not in self.tables:
            self.tables[problem.path] = TableState.from_path(problem.path)
        return self.tables[problem.path]

    def get_table_digest(self, problem: TableConfig | CalibrationConfig) -> str | None:
        table = self.get_table(problem)
        if table.digest is None and not table.is_generated:
            table.digest = hash_file(problem.path)
        return table.digest

    def get_simulator(self, problem: ProblemConfig) -> SimulatorSpec:
        """The config's spec, with the sequence that its designs continue."""
        assert isinstance(problem, SimulatorConfig)
        if problem.name not in self.simulators:
            table_path = problem.spec.initial_runs
            if table_path and table_path.resolve().is_relative_to(self.directory.resolve()):
                raise InputError(
                    f"This study rewrites {self.directory}. Copy initial_runs={str(table_path)!r} "
                    "to another directory."
                )
            spec = resolve_sampled_inputs(problem.spec, self.runs_directory)
            self.simulators[problem.name] = spec
        return self.simulators[problem.name]

    def get_simulator_digest(self, problem: SimulatorConfig) -> str:
        if problem.name not in self.simulator_digests:
            digest = compute_fingerprint(problem.spec, self.runs_directory)
            self.simulator_digests[problem.name] = digest
        return self.simulator_digests[problem.name]

    def get_code(self, import_path: str) -> CodeFingerprint:
        """Fingerprint a module or a .py file; a trailing `:name` is ignored."""
        source = import_path.rpartition(":")[0] if ":" in Path(import_path).name else import_path
        if source not in self.code:
            self.code[source] = compute_code_fingerprint(source)
        return self.code[source]
