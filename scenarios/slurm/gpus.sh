# Prints the GPUs that this job can see, and those that it is told to use.
echo "granted=${SLURM_GPUS_ON_NODE:-}"
[ -z "${CUDA_VISIBLE_DEVICES+set}" ] || echo "CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"
if cards=$(nvidia-smi -L 2>&1); then
    echo "$cards"
else
    echo "nvidia-smi failed: $(echo "$cards" | tr '\n' ' ')"
fi
