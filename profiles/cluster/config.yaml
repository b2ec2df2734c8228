# For any scheduler; needs the cluster extra. These commands are for PBS: replace them with yours.
executor: cluster-generic
# Receives the job's script as its last argument, and prints the job's id.
cluster-generic-submit-cmd: >-
  qsub -V
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb$([ {resources.gpu} = 0 ] || echo :ngpus=1)
  -l walltime=00:{resources.runtime}:00
# Receives the id, and prints running, success or failed. For a job that the server has forgotten
# it prints success, and Snakemake then fails the job if an output is missing.
cluster-generic-status-cmd: >-
  sh -c 'case $(qstat -x -f "$0" 2>&1) in
  *"job_state = F"*"Exit_status = 0"*) echo success ;;
  *"job_state = F"*) echo failed ;;
  *"Unknown Job"* | *"has finished"*) echo success ;;
  *"job history"*) qstat "$0" >/dev/null 2>&1 && echo running || echo success ;;
  *) echo running ;;
  esac'
cluster-generic-cancel-cmd: qdel
jobs: 16
retries: 2
latency-wait: 30
