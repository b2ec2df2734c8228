import re
import sys
from pathlib import Path

# A checkout runs its own library, even in an environment where another copy is installed.
CHECKOUT = Path(str(workflow.current_basedir)).parent / "lib"
if CHECKOUT.is_dir():
    sys.path.insert(0, str(CHECKOUT))

from dklab.estimators.registry import MODELS
from dklab.study import job_fingerprints as fingerprints
from dklab.study import resources as costs
from dklab.study.config import ProblemConfig, SimulatorConfig, TableConfig
from dklab.study.plan import PLAN_FILE
from dklab.study.problem_plan import MAIN_DESIGN, Shard
from dklab.study.session import Session
from snakemake.iocontainers import Wildcards

SESSION = Session(workflow, config)
NAME = SESSION.config.name
STUDY = f"results/{NAME}"
PROBLEM = f"{STUDY}/{{problem}}"
SHARD = "{model}/{mode}/{shard}"
LOGS = f"{STUDY}/logs"
PROBLEM_LOGS = f"{LOGS}/{{problem}}"
SHARD_LOG = "{model}.{mode}.{shard}.log"
RUN_SCRIPT = (
    "{params.command} --fingerprint {params.fingerprint} "
    "--attempt {resources.attempt} --gpus {resources.gpu} --threads {threads} --log {log:q}"
)


def match_any(names):
    return "|".join(map(re.escape, names)) or "(?!)"


def match_problems(kind):
    return match_any(each.name for each in SESSION.config.problems if isinstance(each, kind))


def match_models(stage):
    models = MODELS | (SESSION.config.models or {})
    return match_any(name for name, spec in models.items() if spec.stage == stage)


wildcard_constraints:
    problem=match_problems(ProblemConfig),
    mode=match_any(SESSION.config.modes),
    design=r"[a-z0-9-]+",
    shard=r"\d+",
    seed=r"\d+",


# What every rule is made of.


def parse_wildcards(wildcards):
    is_number = {"shard", "seed"}.__contains__
    return {name: int(value) if is_number(name) else value for name, value in wildcards.items()}


def bind(function):
    """Make a function of Snakemake's wildcards from one of the plan and the wildcards' values."""
    return lambda wildcards: function(SESSION.plan, **parse_wildcards(wildcards))


def check_job(rule_name):
    """The input function for the plan, which also guards the job's outputs."""

    def get_plan_file(wildcards):
        SESSION.check_job(rule_name, getattr(rules, rule_name).rule, wildcards)
        is_written = (SESSION.plan.directory / PLAN_FILE).exists()  # a dry run writes none
        return [ancient(f"{STUDY}/{PLAN_FILE}")] if is_written else []

    return get_plan_file


def make_command(rule_name, script=None):
    def get_command(wildcards, input, output):
        command = SESSION.make_command(rule_name, script or rule_name, wildcards, input, output)
        return f"{command} --rule {getattr(rules, rule_name).rule.name}"  # as a module renamed it

    return get_command


def request_resources(estimate_cost=costs.estimate_small_job):
    get_cost = bind(estimate_cost)
    return {
        "mem_mb": lambda wildcards, attempt: get_cost(wildcards).get_memory_mb(attempt),
        "runtime": lambda wildcards, attempt: get_cost(wildcards).get_minutes(attempt),
        "gpu": lambda wildcards: int(get_cost(wildcards).uses_gpu),
        "attempt": lambda wildcards, attempt: attempt,
    }


def request_threads(estimate_cost):
    return lambda wildcards: bind(estimate_cost)(wildcards).thread_count


# The edges of the graph that depend on the config.


def get_problem(wildcards):
    return SESSION.plan.problems[wildcards.problem]


def expand_problems(pattern, condition=lambda problem: True):
    def get_paths(wildcards):
        problems = SESSION.plan.problems.values()
        return expand(pattern, problem=[each.name for each in problems if condition(each)])

    return get_paths


def list_table(config):
    """The fingerprint follows a table's content, so its date matters only if a rule writes it."""
    if "{" in str(config.path):  # not a wildcard
        return []
    path = local(str(config.path))  # exempt from a module's prefix
    return [path if SESSION.plan.get_table(config).is_generated else ancient(path)]


def get_table(wildcards):
    problem = get_problem(wildcards).config
    return list_table(problem) if isinstance(problem, TableConfig) else []


def get_observed_table(wildcards):
    return list_table(SESSION.config.calibrations[wildcards.calibration])


def list_runs(problem, designs):
    return [
        path
        for design in designs
        for path in expand(
            rules.simulate.output.runs,
            problem=problem.name,
            design=design,
            shard=range(len(problem.partition_runs(design))),
        )
    ]


def get_design_runs(wildcards):
    problem = get_problem(wildcards)
    return list_runs(problem, [MAIN_DESIGN] if problem.designs else [])


def get_active_runs(wildcards):
    problem = get_problem(wildcards)
    return list_runs(problem, dict(problem.list_active_designs(int(wildcards.seed))))


def get_active_dataset(wildcards):
    """A formula's test rows, or the observed table of the goal calibrate."""
    if calibration := SESSION.config.get_loop_calibration(wildcards.problem):
        return list_table(calibration)
    return (
        expand(rules.data.output.dataset, problem=wildcards.problem)
        if get_problem(wildcards).formula
        else []
    )


def get_active_rounds(wildcards):
    seeds = get_problem(wildcards).active_seeds
    return expand(rules.choose_runs.output.rounds, problem=wildcards.problem, seed=seeds)


def get_loop_runs(wildcards):
    problem = get_problem(wildcards)
    seeds = problem.active_seeds if problem.designs else []
    return expand(rules.choose_runs.output.runs, problem=problem.name, seed=seeds)


def list_shard_files(pattern, shards):
    return [path for shard in shards for path in expand(pattern, **vars(shard))]


def get_head_features(wildcards):
    is_learned = MODELS[wildcards.model].feature_source == "feature_net"
    producer = rules.train_feature_net if is_learned else rules.teacher_feature
    return expand(producer.output.features, **parse_wildcards(wildcards))


def get_fits(wildcards):
    return list_shard_files(rules.fit_baseline.output.fits, get_problem(wildcards).list_shards())


def get_final_fit(wildcards):
    has_final_fit = get_problem(wildcards).refit_models
    return (
        expand(rules.fit_on_all_rows.output.final_fit, problem=wildcards.problem)
        if has_final_fit
        else []
    )


def get_sensitivity(wildcards):
    problems = [wildcards.problem] if get_problem(wildcards).refit_models else []
    return expand(rules.sensitivity.output.sensitivity, problem=problems)


def get_calibration_fits(wildcards):
    problems = SESSION.config.calibrations[wildcards.calibration].targets
    return [
        path for name in problems for path in get_final_fit(Wildcards(fromdict={"problem": name}))
    ]


def get_reproduction_inputs(wildcards):
    """The fits and features of seed 0, which is in each model's first shard."""
    problem = get_problem(wildcards)
    if not problem.has_reproduction_figures:
        return {}
    shards = [
        Shard(problem.name, model, problem.get_fitted_mode(model, problem.headline_mode), 0)
        for model in problem.models
    ]
    heads = [shard for shard in shards if problem.models[shard.model].feature_source]
    learned = [each for each in heads if problem.models[each.model].feature_source == "feature_net"]
    return {
        "fits": list_shard_files(rules.fit_baseline.output.fits, shards),
        "teacher": list_shard_files(rules.teacher_feature.output.features, heads[:1]),
        "learned": list_shard_files(rules.train_feature_net.output.features, learned),
    }


def get_all_runs(wildcards):
    problems = SESSION.plan.problems.values()
    return [path for problem in problems for path in list_runs(problem, problem.designs)]


def list_all_shards():
    return [shard for problem in SESSION.plan.problems.values() for shard in problem.list_shards()]


def get_all_features(wildcards):
    shards = list_all_shards()
    heads = [each for each in shards if each.model in MODELS and MODELS[each.model].feature_source]
    return [path for shard in heads for path in get_head_features(Wildcards(fromdict=vars(shard)))]


def get_all_fits(wildcards):
    return list_shard_files(rules.fit_baseline.output.fits, list_all_shards())


def get_svg_files(wildcards):
    """For `--report`. They are no rule's outputs: their names depend on the results, and
    Snakemake would delete a user's files along with an output directory."""
    paths = [] if SESSION.is_executing else SESSION.list_figure_files()
    return [report(local(str(path)), category="Figures") for path in paths]
