# Without cgroups, Slurm loses sight of a process whose parent has ended, and never kills it. It is still in our process
# group. What was there before us, such as the site's wrapper, is not ours to end.
read -r _stat </proc/$$/stat
_group=${_stat##*) ? } _group=${_group#* } _group=${_group%% *}
_members() { grep -ls ") . [0-9]* $_group [^)]*\$" /proc/[0-9]*/stat; }
_spared=$(_members)
_end_strays() {
    for _signal in STOP KILL; do # one that is stopped starts no other
        for _stat in $(_members); do
            _pid=${_stat#/proc/}
            case $_spared in *"$_stat"*) ;; *) kill -s "$_signal" "${_pid%/stat}" 2>/dev/null ;; esac
        done
    done
}
# Slurm may kill this shell without warning. The watcher has no parent, so Slurm does not see it either.
_watch() {
    read -r _pid _stat </proc/self/stat
    _spared="$_spared /proc/$_pid/stat"
    while grep -qs ') [^Z] [^)]*$' /proc/$$/stat; do sleep 1; done
    sleep 1 # for the script's own handlers of SIGTERM
    _end_strays
}
if [ -n "$_spared" ]; then
    (trap '' TERM; cd / && _watch &) </dev/null >/dev/null 2>&1
    trap '[ $? != 0 ] || _end_strays' EXIT # this ends the watcher too, which has the other cases
    trap 'trap - EXIT; exit 143' TERM
fi
