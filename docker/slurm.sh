#!/bin/bash
# Start Ray on a Slurm job's nodes, and run one blockrl command on it:
#
#     sbatch docker/slurm.sh sweep pasf_mmd preset=paper --out /shared/runs/mmd
#
# `ray` and `blockrl` come from PATH. To take them from the image, export
# BLOCKRL_WRAPPER="apptainer exec --nv --bind /shared blockrl.sif".
#
#SBATCH --job-name=blockrl
#SBATCH --nodes=2
#SBATCH --gpus-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
# Five minutes before the limit, blockrl saves and prints the command that resumes.
#SBATCH --signal=B:TERM@300
set -euo pipefail

: "${SLURM_JOB_ID:?Submit this script with sbatch.}" "${1:?Give a blockrl command.}"
read -ra wrapper <<<"${BLOCKRL_WRAPPER:-env}"
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=${nodes[0]}:6379

# A token for this job alone. It travels in the environment, where other users cannot read it.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# Ray's socket paths must be short, and on the node's own disk.
export RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID

start() {
    srun --nodes=1 --ntasks=1 --export=ALL --nodelist="$1" \
        "${wrapper[@]}" ray start --block "${@:2}" &
}

await_nodes() {
    "${wrapper[@]}" timeout 300 python -c '
import sys, time, ray
ray.init(sys.argv[1], logging_level="error")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
' "$address" "$1" || {
        echo "error: Ray did not start on $1 node(s) within 5 minutes." >&2
        exit 1
    }
}

start "${nodes[0]}" --head --port=6379 --include-dashboard=false
await_nodes 1
for node in "${nodes[@]:1}"; do
    start "$node" --address="$address"
done
await_nodes "${#nodes[@]}"

# Slurm's signal then reaches blockrl itself, and Slurm ends the nodes' Ray when it exits.
exec "${wrapper[@]}" env RAY_ADDRESS="$address" BLOCKRL_RUNS="${BLOCKRL_RUNS:-$PWD/runs}" \
    blockrl "$@"
