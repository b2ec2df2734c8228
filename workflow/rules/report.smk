rule write_tables:
    """Write the tables that span all problems."""
    input:
        plan=check_job("write_tables"),
        summaries=expand_problems(rules.aggregate_metrics.output.summary),
    output:
        **({"active": f"{STUDY}/active.csv"} if SESSION.config.active else {}),
        metrics=report(f"{STUDY}/metrics.csv", caption="../report/metrics.rst", category="Tables"),
        verdicts=report(
            f"{STUDY}/verdicts.csv", caption="../report/verdicts.rst", category="Tables"
        ),
    log:
        f"{LOGS}/write_tables.log",
    localrule: True
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(),
    params:
        fingerprint=bind(fingerprints.compute_tables_fingerprint),
        command=make_command("write_tables"),
    message:
        "Writing {output}"
    shell:
        RUN_SCRIPT


rule figures:
    """Draw a problem's figures, and write each panel to figures/ as SVG."""
    input:
        unpack(get_reproduction_inputs),
        plan=check_job("figures"),
        dataset=rules.data.output.dataset,
        summary=rules.aggregate_metrics.output.summary,
        final_fit=get_final_fit,
        sensitivity=get_sensitivity,
    output:
        figures=f"{PROBLEM}/figures.npz",
    log:
        f"{PROBLEM_LOGS}/figures.log",
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(costs.estimate_summary),
    params:
        fingerprint=bind(fingerprints.compute_figures_fingerprint),
        command=make_command("figures"),
    message:
        "{wildcards.problem}: figures"
    shell:
        RUN_SCRIPT


rule render_report:
    """Write the HTML report, and delete the outputs that the study no longer has."""
    input:
        plan=check_job("render_report"),
        summaries=expand_problems(rules.aggregate_metrics.output.summary),
        figures=expand_problems(rules.figures.output.figures),
        final_fits=expand_problems(
            rules.fit_on_all_rows.output.final_fit, lambda problem: problem.refit_models
        ),
        sensitivities=expand_problems(
            rules.sensitivity.output.sensitivity, lambda problem: problem.refit_models
        ),
        calibrations=expand(rules.calibrate.output.report, calibration=SESSION.config.calibrations),
        tables=rules.write_tables.output,
    output:
        page=report(f"reports/{NAME}.html", caption="../report/page.rst", category="Report"),
        findings=f"{STUDY}/findings.txt",
    log:
        f"{LOGS}/render_report.log",
    localrule: True
    conda:
        "../../envs/dklab.yaml"
    resources:
        **request_resources(),
    params:
        fingerprint=bind(fingerprints.compute_report_fingerprint),
        command=make_command("render_report"),
    message:
        "Writing {output.page}"
    shell:
        RUN_SCRIPT
