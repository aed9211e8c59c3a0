# Starts one rank on each of the job's hosts. If one cannot run, the job ends, and the others with it.
set -e
SEATRIAL_NODES=${SEATRIAL_NODES:-$(printf '%s %.0s' $LSB_MCPU_HOSTS)}
set -- $SEATRIAL_NODES
SEATRIAL_FIRST=$(blaunch -n "$1" uname -n) # LSF's name for a host may be one that only LSF resolves
export SEATRIAL_NODES SEATRIAL_FIRST
trap 'exit 1' USR1
for host; do
    blaunch -n "$host" '/bin/sh "$SEATRIAL_FOLDER/$SEATRIAL_WORK.rank"' "$host" || kill -USR1 $$ &
done
wait
