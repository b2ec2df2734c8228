"""Which existing files dklab may replace or delete.

Snakemake removes a job's outputs and log before it starts, so they are checked while the job graph
is built.
"""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from dklab.study.manifests import make_job_id
from dklab.study.origins import load_origin
from dklab.study.plan import StudyPlan
from dklab.utils.errors import InputError

__all__ = ["OwnedFiles", "delete_obsolete_files", "is_report_of_study", "sign_report"]

LEGACY_MANIFEST = ".published.json"  # of dklab 0.1
REPORT_HEAD_BYTES = 1000


def sign_report(page: str, study_name: str) -> str:
    """A report carries its own record, since it outlives a deleted results directory."""
    doctype, rest = page.lstrip().split("\n", 1)
    return f"{doctype}\n{_make_signature(study_name)}\n{rest}"


def _make_signature(study_name: str) -> str:
    return f"<!-- dklab study {study_name} -->"


def is_report_of_study(path: Path, study_name: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(REPORT_HEAD_BYTES).decode(errors="replace")
    legacy_signature = f'href="data:,">\n<title>{study_name}: does a deep kernel help?</title>'
    return not head or _make_signature(study_name) in head or legacy_signature in head


class OwnedFiles:
    """The files of one study that dklab has recorded as its own."""

    def __init__(self, plan: StudyPlan) -> None:
        self._plan = plan

    @cached_property
    def _recorded_paths(self) -> set[Path]:
        manifests = self._plan.manifests.load_all().values()
        return {path for each in manifests for path in each.files} | _list_legacy_files(self._plan)

    def can_write(self, path: Path) -> bool:
        if not path.exists(follow_symlinks=False):
            return True
        if path == self._plan.report_path:
            return is_report_of_study(path, self._plan.config.name)
        # dklab 0.1 listed only its last run's models, and recorded each one's origin beside it.
        is_model = path.parent == self._plan.directory / "models"
        return path in self._recorded_paths or (is_model and load_origin(path) is not None)

    def check_writable(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if not self.can_write(path):
                raise InputError(
                    f"{path} exists, and dklab did not write it. Move it, or give the study "
                    "another name."
                )


def delete_obsolete_files(plan: StudyPlan, report_job_id: str) -> None:
    """Delete the outputs that the finished study no longer has, and release their cached fits.

    The model and the runs of a problem that left the study stay: they are the user's to keep.
    """
    manifests = plan.manifests.load_all()
    producers = {path: job_id for job_id, each in manifests.items() for path in each.files}
    saved_paths = [plan.get_model_path(p.name) for p in plan.problems.values() if p.saves_model]
    run_tables = [plan.directory / p.name / "runs.csv" for p in plan.problems.values() if p.designs]
    used_ids = {report_job_id} | {producers[p] for p in saved_paths + run_tables if p in producers}
    queue = list(used_ids)
    while queue:
        upstream_ids = {producers[p] for p in manifests[queue.pop()].inputs if p in producers}
        queue += upstream_ids - used_ids
        used_ids |= upstream_ids

    kept_rules = ("save_model.", "tabulate_runs.")
    obsolete_ids = {each for each in manifests.keys() - used_ids if not each.startswith(kept_rules)}
    obsolete_paths = _list_legacy_files(plan) - producers.keys()
    obsolete_paths = {path for path in obsolete_paths if path.parent.name != "models"}
    for problem in plan.problems.values():
        path = plan.get_model_path(problem.name)
        if not problem.saves_model and (path in producers or load_origin(path)):
            obsolete_paths |= {path, path.with_suffix(".json")}
            obsolete_ids.add(make_job_id("save_model", {"problem": problem.name}))
    plan.manifests.delete_files(obsolete_paths)
    (plan.directory / LEGACY_MANIFEST).unlink(missing_ok=True)

    used_paths = {path for job_id in used_ids for path in manifests[job_id].files}
    for job_id in obsolete_ids & manifests.keys():
        plan.manifests.delete_files(manifests[job_id].files.keys() - used_paths)
        plan.manifests.delete_manifest(job_id)


def _list_legacy_files(plan: StudyPlan) -> set[Path]:
    path = plan.directory / LEGACY_MANIFEST
    if not path.is_file():
        return set()
    return {Path(name) for name, _ in json.loads(path.read_bytes())["files"] if ".." not in name}
