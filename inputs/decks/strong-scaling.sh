#!/usr/bin/env bash
#SBATCH --job-name=minimoe-strong --nodes=8 --gpus-per-node=8 --exclusive --time=30
#
# Strong scaling of a prefill step: DeepSeek-V3's layer, with 32768 tokens over all GPUs.
#
#   sbatch strong-scaling.sh [OPTION...]                                 under Slurm
#   MPIRUN='mpirun --hostfile FILE' ./strong-scaling.sh [OPTION...]      under Open MPI
#
# The options go to minimoe run, and beat those below. The variables below may be set too.
#
# Expected: exit status 0, and in each strong-N.json three verified results, gda's and proxy's with
# one output_hash. With 8 GPUs a node they move exactly these rows (wire_bytes over 14336): gda and
# proxy reach their own node by p2p once there are several, while nccl counts every peer.
#
#   nodes  tokens  rows of gda and proxy  rows of nccl
#       1   32768                 303592        303592
#       2   32768                 139362        400722
#       4   32768                 267551        461390
#       8   32768                 371948        495100
set -euo pipefail

: "${MINIMOE:=minimoe}" "${NODES:=1 2 4 8}" "${GPUS_PER_NODE:=8}"

for nodes in $NODES; do
    ranks=$((nodes * GPUS_PER_NODE))
    if [[ -n ${SLURM_JOB_ID-} && -z ${MPIRUN-} ]]; then
        launch=(srun --mpi=pmix --cpu-bind=none "--nodes=$nodes" "--ntasks=$ranks"
            "--ntasks-per-node=$GPUS_PER_NODE")
    else
        read -ra launch <<<"${MPIRUN:-mpirun}"
        launch+=(-n "$ranks" --map-by "ppr:$GPUS_PER_NODE:node" --bind-to none)
    fi
    "${launch[@]}" "$MINIMOE" run --model deepseek-v3 --routing uniform --transport gda,proxy,nccl \
        --mode throughput --tokens $((32768 / ranks)) -J "strong-$nodes.json" "$@"
done
