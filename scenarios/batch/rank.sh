# One rank of a job that spans nodes. $1 is the scheduler's name for this node.
# The file .state gets that name and then the exit code; what the rank prints can be read beside it while it runs.
cd "$SEATRIAL_FOLDER" || exit
rank=0
for node in $SEATRIAL_NODES; do
    [ "$node" != "$1" ] || break
    rank=$((rank + 1))
done
echo "$1" >"$SEATRIAL_STEM.rank$rank.state" || exit
eval "$SEATRIAL_RANK_WRAPPER"' /bin/sh "$SEATRIAL_FOLDER/$SEATRIAL_WORK" "$rank" "$SEATRIAL_FIRST"' \
    </dev/null >"$SEATRIAL_STEM.rank$rank" 2>&1
code=$?
echo "$code" >>"$SEATRIAL_STEM.rank$rank.state"
exit "$code"
