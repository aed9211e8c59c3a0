# Without cgroups, Slurm loses sight of a process whose parent has ended. It is still in the group that this shell leads.
end_strays() {
    for signal in STOP KILL; do # one that is stopped starts no other
        for pid in $(pgrep -g $$); do
            [ "$pid" = $$ ] || kill -s "$signal" "$pid"
        done
    done 2>/dev/null
}
code= # set when the script has ended by itself; bash also runs this trap after a signal
trap '[ -z "$code" ] || end_strays' EXIT
