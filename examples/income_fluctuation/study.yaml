name: savings
problems:
  - simulator: model.py:solve
    inputs:
      beta: [0.92, 0.98]
      rate: [0.0, 0.04]
      income_std: { range: [0.15, 0.8], scale: log }
      state_count: { range: [3, 7], type: integer }
      risk_aversion: { values: [1, 2] }
    constraints: ["beta * (1 + rate) < 1"]
    target: [mean_assets, mpc, response]
    sizes: [96]
    seconds: 0.05
    timeout: 60
    max_failure_fraction: 0.4
models: [gp, deep_kernel]
modes: [smoke]
seeds: 1
folds: 3
