# Without cgroups, Slurm loses sight of a process whose parent has ended, and never kills it. It is still in our process
# group. What was there before us, such as the site's wrapper, is not ours to end.
read -r _stat </proc/$$/stat
_group=${_stat##*) ? } _group=${_group#* } _group=${_group%% *}
_members() { grep -ls ") . [0-9]* $_group [^)]*\$" /proc/[0-9]*/stat; }
_before=$(_members)
_end_strays() {
    for _signal in STOP KILL; do # one that is stopped starts no other
        for _stat in $(_members); do
            _pid=${_stat#/proc/}
            case $_before in *"$_stat"*) ;; *) kill -s "$_signal" "${_pid%/stat}" 2>/dev/null ;; esac
        done
    done
}
[ -z "$_before" ] || trap _end_strays EXIT
trap 'trap "" TERM; sleep 1; exit 143' TERM # the script's own handlers get a moment
