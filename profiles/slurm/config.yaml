# Needs the slurm extra. Add your site's account and partition under default-resources.
__use_yte__: true
__definitions__:
  - from subprocess import getstatusoutput

executor: slurm
jobs: 16
retries: 2  # each with twice the memory, and more time
latency-wait: 30
# squeue forgets a finished job after MinJobAge, and sacct never answers without accounting.
# Either way Snakemake would wait for ever.
slurm-status-command: ?"squeue" if getstatusoutput("sacct --noheader --jobs 1")[0] else "sacct"
slurm-init-seconds-before-status-checks: 5
seconds-between-status-checks: 1
