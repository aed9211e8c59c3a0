# Starts Ray with KubeRay's own command and then, in the head, the driver. Given: driver, workers, list_gpus, lifetime.
# KubeRay deletes a pod that ends, and its log with it. So this stays, and says which program failed.
trap 'exit 0' TERM INT
try() {
  program=$1
  shift
  "$@" && return
  printf '\n@seatrial {"event": "failed", "program": "%s", "status": %s}\n' "$program" "$?"
  return 1
}
start=${KUBERAY_GEN_RAY_START_CMD:-echo KubeRay 1.1 or later is needed; exit 127}
try "ray start" bash -c 'eval "${0/--block/}"' "$start" &&
  [ -n "$driver" ] && try python3 python3 -c "$driver" "$workers" "$list_gpus" &
sleep "$lifetime" &
wait
