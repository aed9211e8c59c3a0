# An HPC site with LSF and Slurm, each reached through a login host as an ordinary user.
# Only `host` is needed in each section; docs/profile-reference.md lists every key.
# Try it with `seatrial doctor --site hpc` before the first run.
name: hpc

gpu_budget: 4                  # the most GPUs that a run holds at once
timeouts:
  pending: 15m                 # behind other people's jobs; after that a check is blocked, not failed

lsf:
  # Your ssh configuration applies, jump hosts included. The host key must be known, and nothing may prompt.
  host: ssh://tester@lsf-login.example
  profile: /usr/share/lsf/conf/profile.lsf
  work_dir: /scratch/$USER     # must exist, and be shared with the nodes
  queue: normal
  gpu_queue: gpu
  cluster: hpc1
  hosts: [node01, node02, gpu01]

slurm:
  host: ssh://tester@slurm-login.example
  setup: module load slurm
  work_dir: /scratch/$USER
  account: acceptance
  qos: normal                  # one that preempts nobody
  partition: cpu
  gpu_partition: gpu
  partitions: [bigmem]         # must be up too, and run a job
  cluster: hpc2
  nodes: ["cpu-[001-128]", "gpu-[01-16]", "bigmem-[1-2]"]
  ignore_nodes: [cpu-077]      # away for repair
  operator: false              # suspending jobs is for Slurm's operators
  python: conda run -n science python
  # Run the jobs in a container, as the site's users do:
  # wrapper: apptainer exec --nv --bind /scratch /images/base.sif

waivers:
  - check: slurm/test_submit.py::test_jobs_reach_each_node
    covers: [blocked]
    reason: Some nodes are always full of week-long jobs
    expires: 2030-01-01
