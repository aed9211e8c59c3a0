# Says which GPUs the pod was given, then holds them until it is told to stop.
# The client defines list_gpus and lifetime above this line.
trap 'exit 0' TERM INT
list_gpus 2>&1
echo "portion=${GPU_PORTION:-}"
echo "end of report"
sleep "$lifetime" &
wait
