"""A fingerprint covers all the code that a result depends on, and no more."""

import subprocess
import sys

import pytest

from dklab.estimators.registry import MODELS
from dklab.study.fingerprints import CodeFingerprint, compute_code_fingerprint, find_imports
from dklab.utils.errors import InputError
from dklab.utils.paths import PROJECT_ROOT

LIST_LOADED_FILES = """
import importlib, runpy, sys
sys.set_lazy_imports_filter(lambda importer, name, fromlist: not name.startswith("dklab"))
for source in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith("dklab")]:
        del sys.modules[name]
    runpy.run_path(source) if source.endswith(".py") else importlib.import_module(source)
    print(*(m.__file__ for name, m in sys.modules.items() if name.startswith("dklab")), sep="|")
"""


def test_fingerprints_cover_every_module_that_python_imports():
    """The oracle is the interpreter: import each script and model, and list what was loaded."""
    scripts = sorted(map(str, PROJECT_ROOT.glob("workflow/scripts/*.py")))
    sources = scripts + sorted({spec.import_path.partition(":")[0] for spec in MODELS.values()})
    assert len(scripts) > 10
    output = subprocess.check_output([sys.executable, "-c", LIST_LOADED_FILES, *sources], text=True)
    for source, line in zip(sources, output.splitlines(), strict=True):
        assert set(line.split("|")) <= set(map(str, find_imports(source)[0])), source


@pytest.mark.parametrize(
    "module",
    ["evaluation.fitting", "estimators.gp", "reproductions.notebook_gp", "estimators.boosting"],
)
def test_no_fit_depends_on_reporting_or_on_deep_kernel(module):
    files = find_imports(f"dklab.{module}")[0]
    excluded = {
        *find_imports("dklab.reporting.page")[0],
        *find_imports("dklab.estimators.deep_kernel.regressor")[0],
    }
    excluded = {path for path in excluded if path.parent.name in ("reporting", "deep_kernel")}
    assert len(excluded) > 5 and not files & excluded


def test_user_file_covers_neighbors_and_libraries_by_distribution(tmp_path):
    (tmp_path / "model.py").write_text("import helper\nfrom PIL import Image\n")
    (tmp_path / "helper.py").write_text("import sklearn.svm\n")
    code = compute_code_fingerprint(str(tmp_path / "model.py"))
    assert {"pillow", "scikit-learn", "numpy"} <= set(map(str.lower, code.library_versions))
    code.check_unchanged()
    (tmp_path / "helper.py").write_text("import sklearn.tree\n")
    with pytest.raises(InputError, match=r"helper\.py was edited"):
        code.check_unchanged()


def test_uninstalled_package_is_covered_by_content(tmp_path, monkeypatch):
    (tmp_path / "my_models").mkdir()
    paths = {tmp_path / "my_models" / name for name in ("__init__.py", "trees.py")}
    for path in paths:
        path.write_text("from . import trees\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_imports("my_models") == (paths, set())


def test_node_with_other_library_version_refuses_job():
    with pytest.raises(InputError, match=r"started with numpy 0\.1"):
        CodeFingerprint({}, {"numpy": "0.1"}).check_unchanged()
