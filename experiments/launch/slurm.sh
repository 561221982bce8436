#!/usr/bin/env bash
# One process for each GPU, on a Slurm cluster. Not tested on a real cluster.
#   sbatch experiments/launch/slurm.sh experiments/configs/cotracker2_kubric.toml --out /shared/runs/cotracker2 \
#       --set data.shards=/shared/data/movi_f
#SBATCH --job-name=jaxtrack
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the time limit, every process gets SIGTERM, and the run saves a checkpoint and exits.
#SBATCH --signal=TERM@300

# On pre-emption this shell gets SIGTERM too, and must stay alive until the checkpoint is saved.
trap : TERM
srun .venv/bin/jaxtrack train --distributed "$@"
status=$?
if ((status == 143)); then # A checkpoint was saved, so the same command resumes the run.
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
