rule sensitivity:
    """Divide the variance of the refitted model among its inputs. A failure is recorded."""
    input:
        plan=check_job("sensitivity"),
        final_fit=rules.fit_on_all_rows.output.final_fit,
    output:
        sensitivity=f"{PROBLEM}/sensitivity.npz",
        table=f"{PROBLEM}/sensitivity.csv",
    log:
        f"{PROBLEM_LOGS}/sensitivity.log",
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(costs.estimate_summary),
    params:
        fingerprint=bind(fingerprints.compute_sensitivity_fingerprint),
        command=make_command("sensitivity", "compute_sensitivity"),
    message:
        "{wildcards.problem}: sensitivity"
    shell:
        RUN_SCRIPT


rule calibrate:
    """Sample the posterior of a simulator's or a table's inputs, given its observed targets."""
    input:
        plan=check_job("calibrate"),
        observed=get_observed_table,
        final_fits=get_calibration_fits,
    output:
        samples=f"{STUDY}/calibration/{{calibration}}/posterior.csv",
        summary=f"{STUDY}/calibration/{{calibration}}/summary.csv",
        report=f"{STUDY}/calibration/{{calibration}}/report.npz",
    log:
        f"{LOGS}/calibrate.{{calibration}}.log",
    wildcard_constraints:
        calibration=match_any(SESSION.config.calibrations),
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(),
    params:
        fingerprint=bind(fingerprints.compute_calibration_fingerprint),
        command=make_command("calibrate"),
    message:
        "{wildcards.calibration}: calibration"
    shell:
        RUN_SCRIPT
