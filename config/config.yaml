# The default study, and the defaults of every other. config/README.md describes each key.
name: default
title: null
problems: [warmup, hidden_regime, mccormick, diabetes]
models: auto
modes: [smoke]
seeds: 5
folds: auto
data_dir: .
model_settings: {}
feature_net: {}
active: null
device: auto
