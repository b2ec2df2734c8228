# The accuracy table of docs/benchmarks.md. That page says where to get the five tables;
# name their directory with --config data_dir=DIRECTORY.
name: benchmark
data_dir: data
models: [gp, deep_kernel]
modes: [teaching]
seeds: 20
problems:
  - hidden_regime
  - rotated_regime
  - circular_regime
  - kink
  - warmup
  - mccormick
  - friedman1
  - ridge
  - pure_noise
  - { table: yacht.csv.gz, target: y, fold: fold, seeds: 1, sizes: [], refit: false }
  - { table: housing.csv.gz, target: y, fold: fold, seeds: 1, sizes: [], refit: false }
  - { table: energy.csv.gz, target: y, fold: fold, seeds: 1, sizes: [], refit: false }
  - { table: concrete.csv.gz, target: y, fold: fold, seeds: 1, sizes: [], refit: false }
  - { table: airfoil.csv.gz, target: y, fold: fold, seeds: 1, sizes: [], refit: false }
