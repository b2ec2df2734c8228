"""A study's config is checked before any job, and the shipped files agree with each other."""

import re
import tomllib
from datetime import date

import pytest
import yaml

from dklab.estimators.registry import MODELS
from dklab.problems.registry import BUILT_IN
from dklab.study.config_parser import (
    SCHEMA_PATH,
    get_problem_name,
    load_default_config,
    parse_config,
)
from dklab.utils.errors import InputError
from dklab.utils.paths import PROJECT_ROOT

TABLE = {"table": "t.csv", "target": "y"}
FOREST = {"name": "forest", "class": "sklearn.ensemble:ExtraTreesRegressor"}
SIMULATOR = {"simulator": "m.py:f", "inputs": {"a": [0, 1]}, "sizes": [32]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 3}, "'seed'. Did you mean 'seeds'"),
        ({"models": ["deep_kernal"]}, "'deep_kernal'. Did you mean 'deep_kernel'"),
        ({"modes": ["smok"]}, "Did you mean 'smoke'"),
        ({"problems": ["hiden_regime"]}, "Did you mean 'hidden_regime'"),
        ({"problems": [{"table": "t.csv", "traget": "y"}]}, "'traget'. Did you mean 'target'"),
        ({"problems": [{"simulater": "m.py:f", "inputs": {}}]}, "Did you mean 'simulator'"),
        ({"problems": [SIMULATOR | {"design": "sobel"}]}, "Did you mean 'sobol'"),
        ({"problems": [SIMULATOR | {"inputs": {"a": [1, 0]}}]}, "range of input 'a'"),
        ({"problems": [TABLE, TABLE | {"table": "other/t.csv.gz"}]}, "Two problems are called 't'"),
        ({"problems": [TABLE | {"fold": "a", "time": "b"}]}, "one way only"),
        ({"model_settings": {"gp": {"kernal": "rbf"}}}, "Did you mean 'kernel'"),
        (
            {"problems": [TABLE | {"observed": "o.csv", "refit": False}]},
            "cannot have `refit: false`",
        ),
        ({"problems": [SIMULATOR], "active": {"goal": "calibrate"}}, "'f' has none"),
        ({"name": "../up"}, "becomes a path"),
        ({"name": "cache"}, "cannot be called"),
        ({"seeds": 0}, "seeds"),
        ({"models": "gp"}, "list of models"),
        ({"models": ["gp", "gp"]}, "Two models are called 'gp'"),
        ({"models": [FOREST | {"name": "GP"}]}, "'GP' is built in"),
        ({"models": [FOREST | {"class": "sklearn.svm.SVR"}]}, "sklearn.svm:SVR"),
        ({"models": [FOREST | {"param": {}}]}, "Did you mean 'params'"),
        ({"models": [FOREST | {"params": {"day": date(2020, 1, 1)}}]}, "must be JSON"),
        ({"problems": [TABLE | {"date_order": "ydm"}]}, "dmy, mdy, ymd"),
        ({"problems": [TABLE | {"target": list(map(str, range(1001)))}]}, "at most 1,000 problems"),
        ({"problems": ["kink", "ridge", "warmup"], "seeds": 100_000}, "more than 200,000 fits"),
    ],
)
def test_invalid_config_names_its_cause(change, message):
    with pytest.raises(InputError, match=message):
        parse_config(change)


def test_numbers_given_as_text_are_converted():
    problems = [SIMULATOR | {"inputs": {"time": ["1e-3", "2"]}}, TABLE | {"target": 2020}]
    study = parse_config({"name": 7, "seeds": ["3", "5"], "problems": problems})
    simulator, table = study.problems
    assert (study.name, table.seeds, table.target) == ("7", [3, 5], "2020")
    assert simulator.spec.space.bounds == ((0.001, 2),)


def test_whole_floats_become_integers():
    (problem,) = parse_config({"problems": ["diabetes"], "seeds": "1e1", "folds": 3.0}).problems
    assert len(problem.seeds) == 10 and type(problem.folds) is int


def test_external_model_keeps_its_params():
    params = {"n_estimators": "300", "alpha": "1e-3", "target": 3, "criterion": "poisson"}
    models = parse_config({"models": ["gp", FOREST | {"params": params}]}).models
    assert list(models) == ["gp", "forest"] and not models["forest"].savable
    assert models["forest"].options["params"] == params | {"n_estimators": 300, "alpha": 0.001}


def test_file_name_becomes_safe_problem_name():
    assert get_problem_name({"table": "a b/$(my) data.v2.CSV.gz"}) == "my-data-v2"


@pytest.mark.parametrize("name", ["active", "benchmark", "economics", "large", "published"])
def test_shipped_study_is_valid(name):
    path = PROJECT_ROOT / "config" / "studies" / f"{name}.yaml"
    assert parse_config(yaml.safe_load(path.read_text())).name == path.stem


def test_every_key_and_name_is_documented():
    schema = yaml.safe_load(SCHEMA_PATH.read_text())
    assert schema["properties"].keys() == load_default_config().keys()
    kinds = schema["properties"]["problems"]["items"]
    names = [*load_default_config(), *kinds["then"]["properties"], *kinds["else"]["properties"]]
    manual = (PROJECT_ROOT / "config" / "README.md").read_text()
    assert [name for name in (*names, *MODELS, *BUILT_IN) if f"`{name}`" not in manual] == []


def test_lock_and_conda_environment_follow_pyproject():
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name as canonical

    def parse_pins(lines):
        return {canonical(name): pin for name, pin in re.findall(r"(?m)^([\w.-]+)==(\S+)", lines)}

    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
    lock = parse_pins((PROJECT_ROOT / "envs" / "requirements.lock").read_text())
    environment = yaml.safe_load((PROJECT_ROOT / "envs" / "dklab.yaml").read_text())
    conda = parse_pins("\n".join(environment["dependencies"][-1]["pip"]))
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    for requirement in map(Requirement, project["dependencies"] + extras):
        assert (
            requirement.name == "dklab"
            or lock[canonical(requirement.name)] in requirement.specifier
        )
    assert conda.items() <= lock.items()
    assert {canonical(Requirement(line).name) for line in project["dependencies"]} <= conda.keys()
