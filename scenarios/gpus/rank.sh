# One rank of a workload. Given: limit, lists, mark, exports, script.
[ -z "$lists" ] || look

# A pod's log mixes both streams, so standard error is held back until the script has ended.
printf '\n@%s stdout\n' "$mark"
{ errors=$(sh -c "$exports$script" </dev/null 2>&1 >&3 3>&-; printf '\n@%s exit %s' "$mark" "$?"); } 3>&1
printf '\n@%s stderr\n%s\n' "$mark" "$errors"
