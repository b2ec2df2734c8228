# The large tables of docs/benchmarks.md, on the first three of their ten folds. That page says
# where to get them; name their directory with --config data_dir=DIRECTORY.
name: large
data_dir: data
models: [gp, deep_kernel]
modes: [teaching]
seeds: 1
problems:
  - { table: sml.csv.gz, target: y, fold: fold, folds: 3, sizes: [], refit: false }
  - { table: pol.csv.gz, target: y, fold: fold, folds: 3, sizes: [], refit: false }
  - { table: elevators.csv.gz, target: y, fold: fold, folds: 3, sizes: [], refit: false }
  - { table: kin40k.csv.gz, target: y, fold: fold, folds: 3, sizes: [], refit: false }
  - { table: protein.csv.gz, target: y, fold: fold, folds: 3, sizes: [], refit: false }
