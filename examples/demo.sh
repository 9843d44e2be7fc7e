#!/usr/bin/env bash
# Trains on Newton's Opticks, is preempted part-way, resumes on another mesh, and compares the
# result with an undisturbed run. Usage: demo.sh [WAYPOST]
set -euo pipefail

waypost=${1:-waypost}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
train=("$waypost" train --data "$(go env GOROOT)/src/testdata/Isaac.Newton-Opticks.txt" --set model.dropout=0.1)

say() { printf '\n== %s\n' "$*"; }

say "Training on two data-parallel devices, until a SIGTERM after the first checkpoint"
"${train[@]}" --out "$work/preempted" &
job=$!
until "$waypost" ckpt show "$work/preempted" >/dev/null 2>&1; do
  kill -0 $job
  sleep 0.2
done
kill -TERM $job
code=0
wait $job || code=$?
echo "exit code $code"
[ $code = 75 ]

say "Resuming on three fully sharded devices"
"${train[@]}" --out "$work/preempted" --set mesh.data=1 --set mesh.fsdp=3
"$waypost" ckpt ls "$work/preempted"

say "The same job, undisturbed"
"${train[@]}" --out "$work/undisturbed"

say "Comparing weights and optimizer state, bit for bit"
"$waypost" ckpt diff "$work/preempted" "$work/undisturbed"
