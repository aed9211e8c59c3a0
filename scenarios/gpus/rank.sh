# One rank of a workload. Given: limit, lists, mark, exports, script.
[ -z "$lists" ] || look

by_line=$(stdbuf -oL echo stdbuf -oL 2>/dev/null)  # so that a rank that hangs shows how far it got

# keep BYTES: the start and the end of a stream. It stops at our mark, since a background process may keep the stream open.
keep() {
  if command -v sed && command -v head && command -v tail; then
    LC_ALL=C $by_line sed "/^@$mark end\$/q" | { $by_line head -c "$1"; tail -c "$1"; } >&4
  else
    cat >&4
  fi 4>&1 >/dev/null
}

# The empty line after each mark is for a sed that reads one line ahead.
run() {
  sh -c "$exports$script" </dev/null 3>&-
  printf '\n@%s exit %s\n@%s end\n\n' "$mark" "$?" "$mark" >&2
  printf '\n@%s end\n\n' "$mark"
}

# A pod's log mixes both streams, so standard error is held back until the script has ended.
printf '\n@%s stdout\n' "$mark"
{ errors=$({ run | keep 1500000 >&3; } 2>&1 | keep 250000); } 3>&1
printf '\n@%s stderr\n%s\n' "$mark" "$errors"
