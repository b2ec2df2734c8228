name: growth
problems:
  - name: moments
    simulator: model.py:simulate_moments
    inputs:
      beta: [0.9, 0.99]
      rho: [0.5, 0.97]
    target: [mean_capital, output_std, autocorrelation]
    observed: observed.csv
    sizes: [40]
    seconds: 0.01
models: [gp]
modes: [smoke]
seeds: 1
folds: 3
