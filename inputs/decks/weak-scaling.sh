#!/usr/bin/env bash
#SBATCH --job-name=minimoe-weak --nodes=8 --gpus-per-node=8 --exclusive --time=30
#
# Weak scaling of a decode step: DeepSeek-V3's layer, with 128 tokens on each GPU.
#
#   sbatch weak-scaling.sh [OPTION...]                                 under Slurm
#   MPIRUN='mpirun --hostfile FILE' ./weak-scaling.sh [OPTION...]      under Open MPI
#
# The options go to minimoe run, and beat those below. The variables below may be set too.
#
# Expected: exit status 0, and in each weak-N.json three verified results, gda's and proxy's with
# one output_hash. With 8 GPUs a node they move exactly these rows (wire_bytes over 14336): gda and
# proxy reach their own node by p2p once there are several, while nccl counts every peer.
#
#   nodes  tokens  rows of gda and proxy  rows of nccl
#       1    1024                  11876         11876
#       2    2048                  14830         27874
#       4    4096                  46720         60510
#       8    8192                 112369        126415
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
        --mode latency --tokens 128 -J "weak-$nodes.json" "$@"
done
