# Each rule's fingerprint parameter covers its code, its settings and its data.
rerun-triggers: [mtime, params]
# dklab holds a lock of its own, which no crash leaves behind, and writes every file atomically.
nolock: true
rerun-incomplete: true
keep-going: true
scheduler: greedy
quiet: [host, reason]
