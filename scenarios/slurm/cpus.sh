# Counts the CPUs that the batch script may run on, then those of a step that asks for them and of one that does not.
set -e
count='unset OMP_NUM_THREADS OMP_THREAD_LIMIT; echo "$0=$(nproc)"'
echo "granted=$SLURM_CPUS_ON_NODE"
echo "machine=$(nproc --all)"
/bin/sh -c "$count" script
srun --ntasks=1 --cpus-per-task="$CPUS" /bin/sh -c "$count" step
srun --ntasks=1 /bin/sh -c "$count" bare_step
