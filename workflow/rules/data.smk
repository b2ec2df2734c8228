rule simulate:
    """Run the user's simulator on one shard of a design."""
    input:
        plan=check_job("simulate"),
    output:
        runs=f"{PROBLEM}/runs/{{design}}/{{shard}}.jsonl",
    log:
        f"{PROBLEM_LOGS}/simulate.{{design}}.{{shard}}.log",
    wildcard_constraints:
        problem=match_problems(SimulatorConfig),
    conda:
        "../../envs/dklab.yaml"
    threads: request_threads(costs.estimate_runs)
    resources:
        **request_resources(costs.estimate_runs),
    params:
        fingerprint=bind(fingerprints.compute_runs_fingerprint),
        command=make_command("simulate"),
    message:
        "{wildcards.problem}: simulate ({wildcards.design}, shard {wildcards.shard})"
    shell:
        RUN_SCRIPT


rule data:
    """Generate a built-in problem's rows, read a table, or gather a simulator's runs."""
    input:
        plan=check_job("data"),
        table=get_table,
        runs=get_design_runs,
    output:
        dataset=f"{PROBLEM}/dataset.zip",
        dataset_summary=f"{PROBLEM}/dataset.json",
    log:
        f"{PROBLEM_LOGS}/data.log",
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(costs.estimate_data),
    params:
        fingerprint=bind(fingerprints.compute_data_fingerprint),
        command=make_command("data"),
    message:
        "{wildcards.problem}: data"
    shell:
        RUN_SCRIPT


rule tabulate_runs:
    """Write every run of a simulator, designed or chosen, as CSV."""
    input:
        plan=check_job("tabulate_runs"),
        runs=get_design_runs,
        loop_runs=get_loop_runs,
    output:
        table=f"{PROBLEM}/runs.csv",
    log:
        f"{PROBLEM_LOGS}/tabulate_runs.log",
    wildcard_constraints:
        problem=match_problems(SimulatorConfig),
    localrule: True
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(),
    params:
        fingerprint=bind(fingerprints.compute_run_table_fingerprint),
        command=make_command("tabulate_runs"),
    message:
        "{wildcards.problem}: runs.csv"
    shell:
        RUN_SCRIPT


rule teacher_feature:
    """Replace the inputs with the problem's hidden coordinate."""
    input:
        plan=check_job("teacher_feature"),
        dataset=rules.data.output.dataset,
    output:
        features=f"{PROBLEM}/features/teacher.zip",
    log:
        f"{PROBLEM_LOGS}/teacher_feature.log",
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(),
    params:
        fingerprint=bind(fingerprints.compute_teacher_fingerprint),
        command=make_command("teacher_feature"),
    message:
        "{wildcards.problem}: teacher feature"
    shell:
        RUN_SCRIPT


rule train_feature_net:
    """Train a network to copy the teacher feature."""
    input:
        plan=check_job("train_feature_net"),
        dataset=rules.data.output.dataset,
        dataset_summary=rules.data.output.dataset_summary,
        teacher=rules.teacher_feature.output.features,
    output:
        features=f"{PROBLEM}/features/{SHARD}.zip",
    log:
        f"{PROBLEM_LOGS}/train_feature_net.{SHARD_LOG}",
    wildcard_constraints:
        model=match_models("gp_head"),
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(costs.estimate_feature_net),
    params:
        fingerprint=bind(fingerprints.compute_feature_net_fingerprint),
        command=make_command("train_feature_net"),
    message:
        "{wildcards.problem}: feature net ({wildcards.mode}, shard {wildcards.shard})"
    shell:
        RUN_SCRIPT
