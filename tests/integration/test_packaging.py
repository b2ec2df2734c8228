"""The installed package carries the workflow, and writes nothing beside itself."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from dklab.utils.paths import PROJECT_ROOT
from harness import copy_checkout, make_small_table, read_metrics, run_command


@pytest.mark.slow
def test_install_from_git_runs_in_empty_directory(tmp_path):
    source = copy_checkout(tmp_path / "source")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "all"]):
        run_command(["git", *words], source)

    # The new environment borrows this one's dependencies, but not its dklab.
    environment = tmp_path / "new env"
    run_command([sys.executable, "-m", "venv", "--without-pip", environment], tmp_path)
    (site,) = environment.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [
        environment / "bin" / "python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--ignore-installed",
    ]
    run_command([*pip, f"git+{source.as_uri()}"], tmp_path)

    def list_installed_files():
        return {path for path in Path(site).rglob("*") if "__pycache__" not in path.parts}

    before, directory, command = (
        list_installed_files(),
        tmp_path / "my work",
        environment / "bin" / "dklab",
    )
    directory.mkdir()
    make_small_table().to_csv(directory / "t.csv", index=False)
    options = ["--target", "y", "--models", "boosting", "--folds", "2"]
    # A package that shadows the standard library would break a job that put site-packages first.
    (site / "argparse.py").write_text("raise ImportError")
    before.add(site / "argparse.py")
    compare = [command, "compare", "t.csv", *options]
    assert str(site / "dklab" / "bundle") in run_command(compare, directory, env={"PYTHONPATH": ""})
    assert len(read_metrics(directory)) == 4 and (directory / "reports" / "t.html").exists()
    assert "Study default:" in run_command([command, "run", "--dry-run"], directory)
    assert list_installed_files() == before


def test_run_script_names_missing_compiler(tmp_path):
    for name in ("run", "pyproject.toml", "envs/requirements.lock"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(PROJECT_ROOT / name, tmp_path / name)
    env = {"CC": "no-such-compiler", "PYTHON": sys.executable}
    assert "needs a C compiler" in run_command(["./run"], tmp_path, status=1, env=env)
    assert not (tmp_path / ".venv").exists()
