"""A job's handling of failures, devices and locks."""

import errno
import fcntl
import os
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Timer

import pytest
import torch

from dklab.study.cache import CacheKey
from dklab.study.config_parser import parse_config
from dklab.study.devices import claim_gpu
from dklab.study.job import Job
from dklab.study.lock import acquire_results_lock, try_acquire_lock
from dklab.study.plan import ExecutionSettings, StudyPlan
from dklab.utils.errors import InputError
from dklab.utils.records import save_record


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,7")
    monkeypatch.setenv("SLURM_JOB_ID", "1")


def make_job(attempt=1, **execution):
    save_record(StudyPlan(parse_config({}), execution=ExecutionSettings(**execution)), "plan.npz")
    files = {"wildcard": [], "input": [("plan", "plan.npz")], "output": []}
    job = Job(Namespace(**files, base_rule="fit", rule="fit", attempt=attempt, gpus=1))
    job.record_cache_keys({"fit": CacheKey("", "", "", "")})
    return job


def raise_gpu_memory_error():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize("allocate", [lambda: torch.empty(2**50), raise_gpu_memory_error])
def test_out_of_memory_fails_job_until_last_attempt(allocate):
    with pytest.raises(RuntimeError):
        make_job(attempt=2, retry_count=2).run_fit("fit", allocate)
    job = make_job(attempt=3, retry_count=2)
    assert "memory" in job.run_fit("fit", allocate).error
    assert job.manifest.failures == ["fit"] and not list(job.plan.cache.list_files())


def test_local_jobs_get_one_gpu_each_inside_slurm_allocation(monkeypatch):
    devices = []
    with make_job(gpu_count=2).claim_device():
        devices.append(os.environ["CUDA_VISIBLE_DEVICES"])
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,7")
        with make_job(gpu_count=2).claim_device():
            devices.append(os.environ["CUDA_VISIBLE_DEVICES"])
    assert devices == ["3", "5"]


def test_cluster_jobs_keep_assigned_gpu_and_do_not_wait():
    jobs = [make_job(gpu_count=1, is_local=False) for _ in range(2)]
    with jobs[0].claim_device(), jobs[1].claim_device():
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "3,5,7"


def test_empty_device_list_is_an_error(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match="is empty"), claim_gpu(1, Path()):
        pass


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.EOPNOTSUPP, 524, errno.ENOSYS])
def test_lock_works_without_flock_and_names_its_file(tmp_path, monkeypatch, capsys, error_number):
    def raise_flock_error(*arguments):
        raise OSError(error_number, "no flock")

    monkeypatch.setattr(fcntl, "flock", raise_flock_error)
    with ThreadPoolExecutor() as executor:  # filelock refuses to wait for its own thread
        first = executor.submit(try_acquire_lock, tmp_path / ".lock").result()
    assert first.is_locked and not try_acquire_lock(tmp_path / ".lock").is_locked
    Timer(0.3, first.release).start()
    acquire_results_lock(tmp_path)
    assert f"delete {first.lock_file}" in capsys.readouterr().err
