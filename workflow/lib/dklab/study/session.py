"""The link between a study and the Snakemake process that runs it.

Parsing a Snakefile only validates the config. The rest happens when Snakemake first asks for a
job's inputs, which, unlike `onstart`, also works in a module. Only a real run takes the lock and
writes the plan.
"""

import atexit
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.settings.enums import RerunTrigger
from snakemake.settings.types import DeploymentMethod

from dklab.study import launcher
from dklab.study.config import TableConfig
from dklab.study.config_parser import parse_config
from dklab.study.explanation import check_fit_count, describe_plan
from dklab.study.job_fingerprints import (
    compute_model_fingerprint,
    compute_report_fingerprint,
    compute_run_table_fingerprint,
    compute_tables_fingerprint,
)
from dklab.study.lock import acquire_results_lock
from dklab.study.manifests import Manifest, count_runs, make_job_id
from dklab.study.origins import check_saved_models
from dklab.study.ownership import OwnedFiles
from dklab.study.plan import PLAN_FILE, ExecutionSettings, StudyPlan, TableState
from dklab.study.study_file import check_study_file
from dklab.utils.errors import InputError
from dklab.utils.paths import get_script_path
from dklab.utils.records import DamagedRecordError, encode_record, load_record
lazy from dklab.gp.device import require_gpus

__all__ = ["Session"]

GENERATED_TABLE_BYTES = 50_000  # assumed, so that the shards do not change once the file exists


@contextmanager
def _exit_on_input_error() -> Iterator[None]:
    """Print the message alone; Snakemake would add a traceback."""
    try:
        yield
    except (InputError, OSError) as error:
        print(f"dklab: {error}", file=sys.stderr)
        sys.exit(2)


class Session:
    """One use of the workflow: as the main Snakefile, or as a module of another."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self._workflow = workflow
        self._is_module = not workflow.modifier.is_main_snakefile()
        self._add_prefix = workflow.modifier.path_modifier.replace_prefix
        with _exit_on_input_error():
            for path in [] if self._is_module else workflow.configfiles:
                check_study_file(Path(path))
            self.config = parse_config(config)

    @property
    def is_executing(self) -> bool:
        """Whether jobs are run or, in a dry run, listed; not so for `--dag` or `--report`."""
        return self._workflow.is_main_process and self._workflow.executor_plugin is not None

    @property
    def _runs_jobs(self) -> bool:
        return self.is_executing and not self._workflow.dryrun and not self._workflow.touch

    @cached_property
    def plan(self) -> StudyPlan:
        name = self.config.name
        # The directories that `prefix:` or `replace_prefix:` make of the rules' paths.
        directory = Path(os.path.normpath(self._add_prefix(f"results/{name}/")))
        report_path = Path(os.path.normpath(self._add_prefix(f"reports/{name}.html")))
        with _exit_on_input_error():
            if not self._workflow.is_main_process:
                return load_record(directory / PLAN_FILE, StudyPlan)
            plan = StudyPlan(
                self.config, directory.parent, report_path.parent, self._read_execution_settings()
            )
            if self._runs_jobs:
                if plan.execution.gpu_count and plan.execution.is_local:
                    require_gpus(plan.execution.gpu_count)
                acquire_results_lock(plan.results_directory)
            self._inspect_tables(plan)
            check_fit_count(sum(problem.count_fits(1) for problem in plan.problems.values()))
            if self.is_executing:
                check_saved_models(plan)
                print(describe_plan(plan), file=sys.stderr)
                atexit.register(self._print_findings_if_up_to_date)
            if self._runs_jobs:
                _save_plan(plan)
                if (
                    plan.execution.is_local
                    and not self._workflow.deployment_settings.deployment_method
                ):
                    with suppress(OSError):  # no socket here; each job then imports for itself
                        launcher.start_fork_server()
            return plan

    def _read_execution_settings(self) -> ExecutionSettings:
        workflow, options = self._workflow, self._workflow.dag_settings
        limit = workflow.global_resources.get("gpu")
        gpu_count = limit.value if limit is not None and isinstance(limit.value, int) else 0
        device = self.config.device
        if device == "auto":  # a calling workflow's GPUs may be meant for its own rules
            device = "cuda" if gpu_count and not self._is_module else "cpu"
        forced = [*options.forcerun, *(options.targets if options.forcetargets else ())]
        return ExecutionSettings(
            device=device,
            gpu_count=max(gpu_count, 1) if device == "cuda" else 0,
            is_local=workflow.local_exec,
            retry_count=workflow.execution_settings.retries if self.is_executing else 0,
            force_all=options.forceall,
            forced_targets=tuple(sorted(map(os.path.relpath, forced))),
        )

    def _inspect_tables(self, plan: StudyPlan) -> None:
        previous_tables = {}
        with suppress(FileNotFoundError, DamagedRecordError, ImportError, AttributeError):
            previous_tables = load_record(plan.directory / PLAN_FILE, StudyPlan).tables
        tables = [each for each in self.config.problems if isinstance(each, TableConfig)]
        observed_paths = {each.path for each in self.config.calibrations.values()}
        for path in {each.path for each in tables} | observed_paths:
            if any(rule.is_producer(str(path)) for rule in self._workflow.rules):
                plan.tables[path] = TableState(GENERATED_TABLE_BYTES, is_generated=True)
            else:
                plan.tables[path] = TableState.from_path(path, previous_tables.get(path))
        plan.tables = dict(sorted(plan.tables.items()))

    @cached_property
    def _owned_files(self) -> OwnedFiles:
        return OwnedFiles(self.plan)

    def check_job(self, name: str, rule: Any, wildcards: Any) -> None:
        """Protect the user's files from a job, and make sure that it runs if it is out of date."""
        plan, values = self.plan, dict(wildcards.items())
        if not self._workflow.is_main_process:
            return
        outputs = list(rule.expand_output(values)[0])
        manifest = plan.manifests.load(make_job_id(name, values))
        with _exit_on_input_error():
            if self.is_executing or "--delete-all-output" in sys.argv:
                self._owned_files.check_writable(map(Path, [*outputs, *rule.expand_log(values)]))
            if not manifest.files and not any(map(os.path.exists, outputs)):
                return
            fingerprint = rule.params.fingerprint(wildcards)
        is_stale = not manifest.is_current(fingerprint, plan.cache)
        if is_stale and not self._has_changed_params(outputs, fingerprint):
            self._workflow.dag.forcefiles.update(outputs)

    def _has_changed_params(self, outputs: Sequence[str], fingerprint: str) -> bool:
        """Whether Snakemake sees the change itself, and so can give it as the job's reason."""
        recorded = [self._workflow.persistence.params(path) for path in outputs]
        return RerunTrigger.PARAMS in self._workflow.rerun_triggers and all(
            params and fingerprint not in str(params) for params in recorded
        )

    def make_command(
        self, rule_name: str, script: str, wildcards: Any, inputs: Any, outputs: Any
    ) -> str:
        """Build a script's command line from a job's named wildcards, inputs and outputs."""
        in_conda = DeploymentMethod.CONDA in self._workflow.deployment_settings.deployment_method
        words = ["python" if in_conda else sys.executable, "-P", launcher.__file__]
        preload = "dklab"
        if script == "cross_validate":
            model = self.plan.problems[wildcards.problem].models[wildcards.model]
            preload = model.import_path.partition(":")[0]
        words += [str(get_script_path(script)), preload, "--base-rule", rule_name]
        groups = {"wildcard": wildcards.items(), "input": inputs.items(), "output": outputs.items()}
        for option, items in groups.items():
            pairs = [
                f"{name}={value}"
                for name, values in items
                for value in ([values] if isinstance(values, str) else values)
            ]
            words += [f"--{option}", *pairs] if pairs else []
        return shlex.join(words)

    def list_figure_files(self) -> list[Path]:
        job_ids = [make_job_id("figures", {"problem": name}) for name in self.plan.problems]
        job_ids += [make_job_id("calibrate", {"calibration": n}) for n in self.config.calibrations]
        manifests = map(self.plan.manifests.load, job_ids)
        paths = (path for manifest in manifests for path in manifest.files)
        return [path for path in paths if path.suffix == ".svg" and path.exists()]

    def _load_requested_manifests(self) -> dict[str, Manifest]:
        outputs = {Path(path) for job in self._workflow.dag.jobs for path in job.output}
        manifests = self.plan.manifests.load_all().items()
        return {key: each for key, each in manifests if not outputs.isdisjoint(each.files)}

    def _count_failures(self, manifests: Mapping[str, Manifest]) -> int:
        """Count failed fits, and the failed runs of problems that exceed `max_failure_fraction`."""
        failure_count = sum(len(manifest.failures) for manifest in manifests.values())
        for name in {manifest.problem for manifest in manifests.values()} & {*self.plan.problems}:
            failed_count, run_count = count_runs(manifests.values(), name)
            if (
                failed_count
                and failed_count / run_count > self.plan.problems[name].max_failure_fraction
            ):
                failure_count += failed_count
        return failure_count

    def _print_findings(self, manifests: Mapping[str, Manifest]) -> None:
        report = manifests.get("render_report")
        if report and report.has_outputs(compute_report_fingerprint(self.plan)):
            findings = (self.plan.directory / "findings.txt").read_text(encoding="utf-8")
            print(f"\n{findings}Report: {self.plan.report_path}", flush=True)
        elif count := self._count_failures(manifests):
            print(f"Failed fits and runs: {count}. See {self.plan.directory / 'logs'}.", flush=True)

    def _print_findings_if_up_to_date(self) -> None:
        """Snakemake calls no handler when there is nothing to do."""
        dag = self._workflow.dag
        if not self._is_module and dag.targetjobs and not any(map(dag.reason, dag.jobs)):
            self._print_findings(self._load_requested_manifests())

    def report_outcome(self) -> None:
        """Print the findings, and exit with 2 after bad input or 1 after a failed fit or run."""
        if "plan" not in vars(self):  # a workflow that includes this one asked for none of it
            return
        atexit.unregister(self._print_findings_if_up_to_date)
        manifests = self._load_requested_manifests()
        self._print_findings(manifests)
        if any(manifest.has_input_error for manifest in manifests.values()):
            sys.exit(2)
        if self._count_failures(manifests):
            sys.exit(1)


def _save_plan(plan: StudyPlan) -> None:
    # Computing the last rules' fingerprints fills in every digest that a job will look up.
    compute_report_fingerprint(plan)
    compute_tables_fingerprint(plan)
    for name, problem in plan.problems.items():
        if problem.saves_model:
            compute_model_fingerprint(plan, name)
        if problem.designs:
            compute_run_table_fingerprint(plan, name)
    plan.code = dict(sorted(plan.code.items()))
    path, content = plan.directory / PLAN_FILE, encode_record(plan, compress=True)
    # The file's date tells jobs which failed or forced work belongs to this invocation.
    manifests = plan.manifests.load_all().values()
    has_retries = any(manifest.has_failures or not manifest.fingerprint for manifest in manifests)
    is_forced = plan.execution.force_all or plan.execution.forced_targets
    if is_forced or has_retries or not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)  # in place: NFS clients may go on seeing a replaced inode
