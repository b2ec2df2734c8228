# The notebook and the blog post as published, beside the baseline GP and our deep kernel.
name: published
problems: [warmup, hidden_regime, mccormick]
modes: [published]
seeds: 20
