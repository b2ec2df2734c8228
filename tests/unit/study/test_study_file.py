"""A study file beyond the limits is refused quickly, by `dklab run` and by plain Snakemake."""

import pytest
import yaml

from dklab.study.config_parser import parse_config
from dklab.study.study_file import check_study_file
from dklab.utils.errors import InputError
from dklab.utils.paths import PROJECT_ROOT
from harness import SNAKEMAKE, run_command, run_dklab


def make_alias_chain(first, template):
    lines = [f"a{i}: &a{i} " + template % ", ".join([f"*a{i - 1}"] * 9) for i in range(1, 9)]
    return "\n".join([f"a0: &a0 {first}", *lines])


ALIASES = make_alias_chain("[x]", "[%s]")
RECURSIVE = "problems: &self [*self]"
DUPLICATE_KEY = "problems: [kink]\nseeds: 1\nproblems: [ridge]"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ALIASES, "more than 300,000 values"),
        (make_alias_chain("{x: 1}", "{<<: [%s]}"), "more than 300,000 values"),
        ("problems: " + "[" * 5000 + "]" * 5000, "more than 20 levels"),
        (RECURSIVE, "contains itself"),
        (DUPLICATE_KEY, "'problems' occurs twice, on lines 1 and 3"),
        ("problems: [{table: a.csv, target: y, target: z}]", "'target' occurs twice"),
        ("? [a]\n: 1", "not a name"),
        ("#" * 1_000_001, "1,000,000 bytes"),
        ("name: é".encode("cp1252"), "not UTF-8"),
        ("name: 2020-13-45", "not valid YAML"),
        ("", "must hold settings"),
    ],
    ids=range(11),
)
def test_invalid_file_is_refused(tmp_path, content, message):
    path = tmp_path / "study.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError, match=message):
        check_study_file(path)


def test_ordinary_aliases_and_merges_are_accepted(tmp_path):
    text = "problems:\n- &t {table: a.csv, target: y}\n- {<<: *t, name: b, target: z}\n"
    (tmp_path / "study.yaml").write_text(text)
    check_study_file(tmp_path / "study.yaml")
    assert [each.target for each in parse_config(yaml.safe_load(text)).problems] == ["y", "z"]


@pytest.mark.parametrize("text", [ALIASES, RECURSIVE], ids=["aliases", "recursive"])
def test_config_of_module_has_same_limits(text):
    with pytest.raises(InputError, match="The config"):
        parse_config(yaml.safe_load(text))


def test_both_commands_check_every_file(tmp_path):
    (tmp_path / "good.yaml").write_text("seeds: 1")
    (tmp_path / "bad.yaml").write_text(DUPLICATE_KEY)
    options = "-n", "--configfile", "bad.yaml"
    assert "occurs twice" in run_dklab(tmp_path, "run", "good.yaml", *options, status=2)
    command = [*SNAKEMAKE, "--snakefile", PROJECT_ROOT / "Snakefile", *options]
    assert "occurs twice" in run_command(command, tmp_path, status=2)


def test_second_config_file_overrides_study_file(tmp_path):
    (tmp_path / "study.yaml").write_text("problems: [kink]\nmodels: [gp]\nseeds: 1")
    (tmp_path / "extra.yaml").write_text("seeds: 3")
    output = run_dklab(tmp_path, "run", "study.yaml", "--configfile", "extra.yaml", "-n")
    assert "new: 3 × gp\n" in output
