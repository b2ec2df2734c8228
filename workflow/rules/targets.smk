rule all_runs:
    """Every simulator's runs."""
    input:
        get_all_runs,
        expand_problems(rules.tabulate_runs.output.table, lambda problem: problem.designs),


rule all_data:
    """Every problem's dataset."""
    input:
        expand_problems(rules.data.output.dataset),


rule all_features:
    """The teacher features and the networks' copies."""
    input:
        get_all_features,


rule all_fits:
    """Every cross-validation shard."""
    input:
        get_all_fits,


rule all_metrics:
    """The tables, and the out-of-fold predictions."""
    input:
        rules.write_tables.output,
        expand_problems(rules.aggregate_metrics.output.predictions),


rule all_models:
    """The saved model of each table and simulator."""
    input:
        expand_problems(rules.save_model.output.model, lambda problem: problem.saves_model),


rule all_analyses:
    """The sensitivity indices of each refitted model, and the calibrations."""
    input:
        expand_problems(rules.sensitivity.output.table, lambda problem: problem.refit_models),
        expand(rules.calibrate.output.samples, calibration=SESSION.config.calibrations),


rule all_figures:
    """Every figure."""
    input:
        expand_problems(rules.figures.output.figures),
        get_svg_files,
