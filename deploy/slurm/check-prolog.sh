#!/bin/bash
# Slurm's Prolog: the short check before each GPU job. `firstfault collect node --results` sends its reports.
# If this fails, Slurm requeues the job. Set SchedulerParameters=nohold_on_prolog_fail, or the job is also held.
export PATH=${PATH:+$PATH:}/opt/firstfault/bin:/usr/local/bin:/usr/bin:/bin
results=${FIRSTFAULT_RESULTS:-/run/firstfault-results}

[ -n "${SLURM_JOB_GPUS:-}" ] || exit 0
options=(--drains-per-hour 4 --max-requeues 10)
if [ -d "$results" ]; then
  options+=(--results "$results")
  find -H "$results" -type f -mmin +1440 -delete
fi
said=$(firstfault check node "${options[@]}" 2>&1)
status=$?
# Slurm discards what a prolog prints.
logger --tag firstfault-check <<< "$said"
# Slurm drains the node whatever the cause, so only a failed check within the cap may fail the prolog.
# Past the cap, the check has requeued the job itself.
[ "$status" != 3 ]
