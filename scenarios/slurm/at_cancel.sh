# Without cgroups, Slurm never sends SIGKILL to a process whose parent has ended on SIGTERM.
trap 'trap "" TERM; sleep 1; kill -s KILL 0' TERM
