# One rank of a workload. Given: limit, lists, mark, exports, script.
cards() {
  if command -v nvidia-smi >/dev/null 2>&1; then
    bounded "$limit" nvidia-smi -L
    return
  fi
  echo "there is no nvidia-smi"
  for device in /dev/nvidia[0-9]*; do
    if (: <"$device") 2>/dev/null; then echo "opened $device"; fi
  done
}

if [ -n "$lists" ]; then
  part mask echo "${CUDA_VISIBLE_DEVICES-unset}"
  part cards cards
fi

# A pod's log mixes both streams, so standard error is held back until the script has ended.
printf '\n@%s stdout\n' "$mark"
{ errors=$(sh -c "$exports$script" </dev/null 2>&1 >&3 3>&-; printf '\n@%s exit %s' "$mark" "$?"); } 3>&1
printf '\n@%s stderr\n%s\n' "$mark" "$errors"
