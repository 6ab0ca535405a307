#!/bin/bash
# Usage: demo.sh BUILD [MODEL]
# Starts a private daemon and several workers that share its weights. `make demo` runs this.
set -euo pipefail

build=$1
model=${2:-}
workers=4

folder=$(mktemp -d /tmp/amxgemm-demo-XXXXXX)
export AMXGEMM_SOCKET=$folder/socket
clean_up() {
    for job in $(jobs -p); do
        kill "$job" 2>/dev/null || true # the shell's own: a minimal system has no such program
    done
    wait
    rm -rf "$folder"
}
trap clean_up EXIT

"$build/amxgemmd" --socket "$AMXGEMM_SOCKET" &
daemon=$!
until [ -S "$AMXGEMM_SOCKET" ]; do
    kill -0 $daemon
    sleep 0.05
done

names=()
if [ -n "$model" ]; then
    [[ $model != \~/* ]] || model=~/${model#*/} # no shell has expanded make's MODEL=~/file
    "$build/amxgemmctl" load "$model"
    mapfile -t names < <("$build/amxgemmctl" list --json | jq -r '.[] | select(.experts == 0).name')
fi

echo
echo "Running $workers worker processes on one set of weights:"
started=()
for worker in $(seq $workers); do
    "$build/examples/worker" "${names[@]}" | sed "s/^/  worker $worker: /" &
    started+=($!)
done
for process in "${started[@]}"; do
    wait "$process"
done

echo
"$build/amxgemmctl" status --json | jq -r --argjson workers $workers '
    def mib: "\(. / 1048576 | round) MiB";
    "\(.weights) weights were packed \(.packings) times in all, and take \(.packed_bytes | mib).",
    "A copy in each worker would take \(.packed_bytes * $workers | mib):" +
    " \(.packed_bytes * ($workers - 1) | mib) saved."'
