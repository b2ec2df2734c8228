# One GPU. For more, add --resources gpu=N: each fitting job then takes a device of its own.
cores: all
resources:
  gpu: 1
