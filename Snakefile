include: "workflow/Snakefile"


# Snakemake takes its default target from this file alone, never from an included one.
rule study:
    default_target: True
    input:
        rules.all.input,
    message:
        "The study is complete"
