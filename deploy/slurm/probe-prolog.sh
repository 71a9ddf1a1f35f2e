#!/bin/bash
# Slurm's Prolog: leaves the job's probe token where only its owner can read it.
# It always exits with 0, since Slurm drains a node whose prolog fails.
export PATH=${PATH:+$PATH:}/usr/bin:/bin
# FIRSTFAULT_SERVER, FIRSTFAULT_CLUSTER and an ingest FIRSTFAULT_TOKEN, as for the collectors.
. <(grep -E '^(FIRSTFAULT_|SSL_CERT_FILE=)' "${FIRSTFAULT_SETTINGS:-/etc/firstfault/collect.env}")
export SSL_CERT_FILE
tokens=${FIRSTFAULT_PROBE_TOKENS:-/run/firstfault-probe}
# A node's prolog knows an array task only by its raw id, which the server matches with the task's record.
job=$SLURM_JOB_ID

# The header comes through a pipe, since anyone can read a command's arguments.
token=$(printf 'Authorization: Bearer %s' "$FIRSTFAULT_TOKEN" |
  curl --silent --fail --max-time 5 --header @- --header 'Content-Type: application/json' --data "{\"job\": \"$job\"}" \
    "${FIRSTFAULT_SERVER%/}/api/v1/clusters/$FIRSTFAULT_CLUSTER/probe-tokens/" | grep -o 'ff_[0-9a-f]*') || exit 0
install -d -m 755 "$tokens"
printf '%s\n' "$token" | install -m 400 -o "$SLURM_JOB_UID" /dev/stdin "$tokens/$SLURM_JOB_ID"
find "$tokens" -type f -mtime +30 -delete
exit 0
