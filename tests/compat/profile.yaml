name: released
gpu_budget: 4
disruptive: true
timeouts: {pending: 15m, call: 20}
waivers:
  - {check: "slurm/test_submit.py::*", covers: [blocked], reason: always full, expires: 2030-01-01}
ray: {dashboard: "http://ray.example:8265", client: "ray://ray.example:10001"}
queue: {url: "http://ray.example:8264", stand_in: true}
kubernetes: {kubeconfig: profile.yaml, context: staging, image: "registry.example/base:1"}
kai: {}
lsf: {host: "ssh://tester@lsf.example", work_dir: /scratch/$USER, queue: normal, hosts: [node01, gpu01]}
slurm:
  host: ssh://tester@slurm.example
  setup: module load slurm
  account: acceptance
  nodes: ["gpu-[01-16]"]
  ignore_nodes: [gpu-07]
gpus:
  min_coverage: 50%
  inventory:
    - {system: slurm, nodes: "gpu-*", count: 8, model: H100, memory: 80GiB, driver: 570.10}
  commands:
    - {name: bandwidth, run: ./bandwidth, pattern: 'speed ([\d.]+)', unit: GB/s, floor: 20}
