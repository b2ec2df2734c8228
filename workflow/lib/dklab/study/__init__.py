"""From a study's config to the jobs that Snakemake runs, and their cache."""
