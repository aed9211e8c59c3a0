# Says which cards this work can reach, then holds on to its own. Given: limit, stay.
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

part mask echo "${CUDA_VISIBLE_DEVICES-unset}"
part cards cards
exec sleep "$stay"
