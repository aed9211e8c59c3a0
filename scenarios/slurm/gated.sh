# Waits until the check lets it go on, then leaves a result for the next job.
until ls | grep -qx go; do  # listing the folder makes an NFS client look again
    [ -e "$SEATRIAL_SCRIPT" ] || exit 1
    sleep 0.1 2>/dev/null || sleep 1
done
echo "$SLURM_JOB_ID" >result
