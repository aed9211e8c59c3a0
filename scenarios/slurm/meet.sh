# One of two array tasks. It cannot end before the other has begun.
: >"here.$SLURM_ARRAY_TASK_ID" || exit 1
until [ -e "here.$((1 - SLURM_ARRAY_TASK_ID))" ]; do
    [ -e "here.$SLURM_ARRAY_TASK_ID" ] || exit 1
    sleep 0.1 2>/dev/null || sleep 1
done
