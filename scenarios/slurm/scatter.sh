# Says which Python this is, in words that any Python knows, and runs one share of the inputs.
if [ -z "${BASH_VERSION:-}" ] && command -v bash >/dev/null; then
    exec bash "$SEATRIAL_SCRIPT" # the scripts of conda and of modules are written for it
fi
eval "$SETUP" || exit
eval "$PYTHON -c 'import sys; print(\"python %d.%d.%d\" % sys.version_info[:3])'" || exit
eval "$PYTHON scatter_task.py \"\$FUNCTION\" \"\$SLURM_ARRAY_TASK_ID\""
