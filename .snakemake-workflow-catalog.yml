usage:
  mandatory-flags:
    desc: None are needed.
    flags:
  software-stack-deployment:
    conda: false
    apptainer: false
    apptainer+conda: false
    report: true
  report: true
