# Every fit has one thread, so that scores do not depend on the number of cores.
rule fit_baseline:
    """Cross-validate a model that has no network, on one shard of the splits."""
    input:
        plan=check_job("fit_baseline"),
        dataset=rules.data.output.dataset,
        dataset_summary=rules.data.output.dataset_summary,
    output:
        fits=f"{PROBLEM}/cv/{SHARD}.npz",
        scores=f"{PROBLEM}/cv/{SHARD}.csv",
    log:
        f"{PROBLEM_LOGS}/fit.{SHARD_LOG}",
    wildcard_constraints:
        model=match_models("baseline"),
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(costs.estimate_fits),
    params:
        fingerprint=bind(fingerprints.compute_fits_fingerprint),
        command=make_command("fit_baseline", "cross_validate"),
    message:
        "{wildcards.problem}: {wildcards.model} ({wildcards.mode}, shard {wildcards.shard})"
    shell:
        RUN_SCRIPT


rule fit_deep_kernel:
    """Cross-validate a deep kernel, on one shard of the splits."""
    input:
        plan=check_job("fit_deep_kernel"),
        dataset=rules.data.output.dataset,
        dataset_summary=rules.data.output.dataset_summary,
    output:
        fits=f"{PROBLEM}/cv/{SHARD}.npz",
        scores=f"{PROBLEM}/cv/{SHARD}.csv",
    log:
        f"{PROBLEM_LOGS}/fit.{SHARD_LOG}",
    wildcard_constraints:
        model=match_models("deep_kernel"),
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(costs.estimate_fits),
    params:
        fingerprint=bind(fingerprints.compute_fits_fingerprint),
        command=make_command("fit_deep_kernel", "cross_validate"),
    message:
        "{wildcards.problem}: {wildcards.model} ({wildcards.mode}, shard {wildcards.shard})"
    shell:
        RUN_SCRIPT


rule fit_gp_head:
    """Score a GP on the teacher feature or on the net's copy, for one shard of the seeds."""
    input:
        plan=check_job("fit_gp_head"),
        dataset=get_head_features,
        dataset_summary=rules.data.output.dataset_summary,
    output:
        fits=f"{PROBLEM}/cv/{SHARD}.npz",
        scores=f"{PROBLEM}/cv/{SHARD}.csv",
    log:
        f"{PROBLEM_LOGS}/fit.{SHARD_LOG}",
    wildcard_constraints:
        model=match_models("gp_head"),
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(costs.estimate_fits),
    params:
        fingerprint=bind(fingerprints.compute_fits_fingerprint),
        command=make_command("fit_gp_head", "cross_validate"),
    message:
        "{wildcards.problem}: {wildcards.model} ({wildcards.mode}, shard {wildcards.shard})"
    shell:
        RUN_SCRIPT


rule choose_runs:
    """Let the deep kernel choose runs in rounds, beside a Sobol design."""
    input:
        plan=check_job("choose_runs"),
        dataset=get_active_dataset,
        runs=get_active_runs,
    output:
        rounds=f"{PROBLEM}/active/{{seed}}.npz",
        runs=f"{PROBLEM}/active/{{seed}}.jsonl",
    log:
        f"{PROBLEM_LOGS}/choose_runs.{{seed}}.log",
    conda:
        "../../envs/dklab.yaml"
    threads: request_threads(costs.estimate_active_loop)
    resources:
        **request_resources(costs.estimate_active_loop),
    params:
        fingerprint=bind(fingerprints.compute_active_loop_fingerprint),
        command=make_command("choose_runs"),
    message:
        "{wildcards.problem}: choose runs (seed {wildcards.seed})"
    shell:
        RUN_SCRIPT


rule aggregate_metrics:
    """Rank a problem's models, and gather their out-of-fold predictions."""
    input:
        plan=check_job("aggregate_metrics"),
        dataset=rules.data.output.dataset,
        dataset_summary=rules.data.output.dataset_summary,
        fits=get_fits,
        runs=get_design_runs,
        loop_runs=get_loop_runs,
        rounds=get_active_rounds,
    output:
        summary=f"{PROBLEM}/summary.npz",
        metrics=f"{PROBLEM}/metrics.csv",
        predictions=f"{PROBLEM}/predictions.parquet",
    log:
        f"{PROBLEM_LOGS}/aggregate_metrics.log",
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(costs.estimate_summary),
    params:
        fingerprint=bind(fingerprints.compute_summary_fingerprint),
        command=make_command("aggregate_metrics"),
    message:
        "{wildcards.problem}: metrics"
    shell:
        RUN_SCRIPT


rule fit_on_all_rows:
    """Refit the recommended model. A failure is recorded in the output, for the report."""
    input:
        plan=check_job("fit_on_all_rows"),
        dataset=rules.data.output.dataset,
        dataset_summary=rules.data.output.dataset_summary,
        summary=rules.aggregate_metrics.output.summary,
        runs=get_design_runs,
        loop_runs=get_loop_runs,
    output:
        final_fit=f"{PROBLEM}/final_fit.npz",
    log:
        f"{PROBLEM_LOGS}/fit_on_all_rows.log",
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(costs.estimate_final_fit),
    params:
        fingerprint=bind(fingerprints.compute_final_fit_fingerprint),
        command=make_command("fit_on_all_rows"),
    message:
        "{wildcards.problem}: the recommended model on all rows"
    shell:
        RUN_SCRIPT


rule save_model:
    """Write the model file. No rule waits for it, so the report does not need a model."""
    input:
        plan=check_job("save_model"),
        final_fit=rules.fit_on_all_rows.output.final_fit,
    output:
        model=f"{STUDY}/models/{{problem}}.safetensors",
        origin=f"{STUDY}/models/{{problem}}.json",
    log:
        f"{PROBLEM_LOGS}/save_model.log",
    wildcard_constraints:
        problem=match_problems(TableConfig | SimulatorConfig),
    localrule: True
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(),
    params:
        fingerprint=bind(fingerprints.compute_model_fingerprint),
        command=make_command("save_model"),
    message:
        "Writing {output.model}"
    shell:
        RUN_SCRIPT
