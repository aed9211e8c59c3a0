# One of two array tasks. It cannot end before the other has begun.
: >"here.$SLURM_ARRAY_TASK_ID" || exit 1
until ls | grep -qx "here.$((1 - SLURM_ARRAY_TASK_ID))"; do  # listing the folder makes an NFS client look again
    [ -e "here.$SLURM_ARRAY_TASK_ID" ] || exit 1
    sleep 0.1 2>/dev/null || sleep 1
done
