# The deep kernel chooses 100 of its 120 runs, beside Sobol designs of up to 240.
name: active
problems: [hidden_regime]
models: [gp, deep_kernel]
modes: [smoke]
seeds: 10
active: { start: 20, batch: 10, runs: 120 }
