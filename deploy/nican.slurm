#!/bin/bash
# sbatch nican.slurm job.toml
#SBATCH --job-name=nican
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# No srun here: NICAN starts its own ranks on the allocation's nodes.
nican run "$@"
status=$?

# 75 means that the run stored its state before the time limit. Requeued, it resumes.
if [ "$status" -eq 75 ]; then
    job=$SLURM_JOB_ID
    # One task of an array has the whole array's id, which would requeue all its tasks.
    if [ -n "${SLURM_ARRAY_JOB_ID:-}" ]; then
        job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    fi
    scontrol requeue "$job"
fi
exit "$status"
