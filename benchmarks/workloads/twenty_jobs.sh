#!/bin/sh
# The same twenty jobs with nothing but sbatch and squeue, in the current folder.
set -eu
for n in $(seq 20); do sbatch --quiet --job-name "bench-$$" --output "$n.out" --wrap "echo \$(($n * 7))"; done
while [ -n "$(squeue --noheader --name "bench-$$")" ]; do sleep 0.05; done
for n in $(seq 20); do grep -qx $((n * 7)) "$n.out"; done
