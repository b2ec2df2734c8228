"""The two published experiments: their models, figures and claims."""
