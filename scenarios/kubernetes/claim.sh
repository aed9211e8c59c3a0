# Says which devices the pod's claim gave it, then holds them until it is told to stop.
# The client defines list_gpus and lifetime above this line.
trap 'exit 0' TERM INT
PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64
export PATH LD_LIBRARY_PATH
list_gpus 2>&1
# The driver puts nvidia-smi into the container, and the image must have the C library that it needs.
[ $? = 127 ] && command -v nvidia-smi >/dev/null && echo "nvidia-smi is there, and cannot run"
env | grep '^GPU_DEVICE_'
echo "end of report"
sleep "$lifetime" &
wait
