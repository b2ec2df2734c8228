"""A study gives the same scores through a scheduler as it does locally."""

import os
import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest
import yaml
from snakemake.profiles import ProfileConfigFileParser

from dklab.utils.paths import PROJECT_ROOT
from harness import DKLAB, assert_same_scores, read_metrics, run_dklab, wait_until, write_study

STUDY = {"problems": ["pure_noise"], "models": ["gp"], "seeds": 3}
RUN = "run", "study.yaml", "all_metrics"
# The scheduler kills the first job before it starts; the others run at once.
QSUB = """#!/bin/bash
echo "$@" >>submitted
id=$(wc -l <submitted)
if [ "$id" = 1 ]; then status=271; else bash "${@: -1}" >>node.log 2>&1; status=$?; fi
printf '    job_state = F\\n    Exit_status = %s\\n' $status >"job$id"
echo "job$id"
"""


def is_slurm_running():
    return shutil.which("sinfo") and not subprocess.run(["sinfo"], capture_output=True).returncode


def install_commands(directory, **scripts):
    """Write executable scripts, and return an environment that finds them."""
    for name, script in scripts.items():
        (directory / name).write_text(script)
        (directory / name).chmod(0o755)
    return {"PATH": f"{directory}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def local_metrics(tmp_path_factory):
    directory = tmp_path_factory.mktemp("local")
    write_study(directory, **STUDY)
    run_dklab(directory, *RUN)
    return read_metrics(directory)


@pytest.mark.skipif(not is_slurm_running(), reason="no Slurm is running")
@pytest.mark.slow
def test_slurm_retries_cancelled_job_with_more_memory(tmp_path, local_metrics):
    write_study(tmp_path, **STUDY)

    def list_fit_jobs():
        lines = subprocess.check_output(["squeue", "-h", "--me", "-o", "%i|%m|%k|%Z"], text=True)
        jobs = [line.split("|") for line in lines.splitlines() if line.endswith(str(tmp_path))]
        return {job_id: memory for job_id, memory, comment, _ in jobs if "fit_baseline" in comment}

    with (tmp_path / "output").open("w") as output:
        command = [*DKLAB, *RUN, "--profile=profiles/slurm"]
        process = subprocess.Popen(command, cwd=tmp_path, stdout=output, stderr=output)
        memory_requests, deadline = {}, time.monotonic() + 400
        while process.poll() is None and time.monotonic() < deadline:
            jobs = list_fit_jobs()
            if jobs and not memory_requests:
                subprocess.run(["scancel", *jobs], check=True)
            memory_requests |= jobs
            time.sleep(0.5)
        process.kill()
    assert process.wait() == 0, (tmp_path / "output").read_text()
    first, second = (int(memory.removesuffix("M")) for memory in memory_requests.values())
    assert first > 1500 and second == 2 * first
    assert_same_scores(read_metrics(tmp_path), local_metrics)


@pytest.mark.skipif(not is_slurm_running(), reason="no Slurm is running")
@pytest.mark.slow
def test_slurm_spreads_runs_and_keeps_those_of_cancelled_job(tmp_path):
    shutil.copytree(PROJECT_ROOT / "examples" / "income_fluctuation", tmp_path, dirs_exist_ok=True)
    (tmp_path / "logged.py").write_text(
        "import os, time, model\n"
        "def solve(**inputs):\n"
        "    with open('calls.txt', 'a') as file:\n"
        "        print(os.environ['SLURM_JOB_ID'], inputs['beta'], file=file)\n"
        "    time.sleep(0.5)\n"
        "    return model.solve(**inputs)\n"
    )
    (problem,) = yaml.safe_load((tmp_path / "study.yaml").read_text())["problems"]
    changes = {"simulator": "logged.py:solve", "target": "mpc", "sizes": [24], "seconds": 0.4}
    write_study(tmp_path, problems=[problem | changes])
    (calls_path := tmp_path / "calls.txt").touch()

    def read_calls():
        return [line.split() for line in calls_path.read_text().splitlines()]

    command = [*DKLAB, "run", "study.yaml", "all_runs", "--profile=profiles/slurm"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            wait_until(lambda: len(read_calls()) >= 6 or process.poll() is not None, timeout=600)
            subprocess.run(["scancel", cancelled_job := read_calls()[0][0]], check=True)
            assert process.wait(600) == 0
        finally:
            process.kill()
    job_ids, betas = zip(*read_calls(), strict=True)
    assert len(set(job_ids)) == 3 and job_ids.count(cancelled_job) < 12
    assert len(set(betas)) == 24 and len(betas) <= 25  # only the interrupted run is repeated
    assert len((tmp_path / "results/t/solve/runs.csv").read_text().splitlines()) == 1 + 24


@pytest.mark.slow
def test_generic_profile_resubmits_killed_job(tmp_path, local_metrics):
    write_study(tmp_path, **STUDY)
    env = install_commands(tmp_path, qsub=QSUB, qstat='#!/bin/bash\ncat "${@: -1}"\n')
    options = "--profile", "profiles/cluster", "--seconds-between-status-checks", 1
    run_dklab(tmp_path, *RUN, *options, env=env)
    first, second, *_ = (tmp_path / "submitted").read_text().splitlines()
    assert "ncpus=1:mem=1800mb -l walltime=00:5:00" in first
    assert "ncpus=1:mem=3600mb -l walltime=00:10:00" in second
    assert_same_scores(read_metrics(tmp_path), local_metrics)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("job_state = R", "running"),
        ("job_state = F\nExit_status = 0", "success"),
        ("job_state = F\nExit_status = -29", "failed"),
        ("job_state = F", "failed"),
        ("qstat: Unknown Job Id 7", "success"),
        ("qstat: cannot connect to server", "running"),
    ],
)
def test_generic_status_command(tmp_path, answer, expected):
    profile = yaml.safe_load((PROJECT_ROOT / "profiles/cluster/config.yaml").read_text())
    env = install_commands(tmp_path, qstat=f"#!/bin/sh\necho '{answer}'\n")
    command = f"{profile['cluster-generic-status-cmd']} '7'"
    assert subprocess.check_output(command, shell=True, env=env, text=True) == f"{expected}\n"


@pytest.mark.parametrize(("gpu_count", "expected"), [(0, "mem=9mb -l"), (1, "mem=9mb:ngpus=1 -l")])
def test_generic_submit_command_requests_gpu(tmp_path, gpu_count, expected):
    profile = yaml.safe_load((PROJECT_ROOT / "profiles/cluster/config.yaml").read_text())
    resources = SimpleNamespace(mem_mb=9, runtime=5, gpu=gpu_count)
    command = profile["cluster-generic-submit-cmd"].format(threads=1, resources=resources)
    env = install_commands(tmp_path, qsub='#!/bin/sh\necho "$@"\n')
    assert expected in subprocess.check_output(command, shell=True, env=env, text=True)


@pytest.mark.parametrize(("sacct_status", "expected"), [(0, "sacct"), (1, "squeue")])
def test_slurm_profile_prefers_accounting(tmp_path, monkeypatch, sacct_status, expected):
    env = install_commands(tmp_path, sacct=f"#!/bin/sh\nexit {sacct_status}\n")
    monkeypatch.setenv("PATH", env["PATH"])
    with (PROJECT_ROOT / "profiles/slurm/config.yaml").open() as file:
        assert ProfileConfigFileParser().parse(file)["slurm-status-command"] == expected
