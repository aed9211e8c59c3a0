# yaml-language-server: $schema=profile.schema.json
# An example. Put in your addresses and drop the systems that you do not have, or let `seatrial init` write one.
# docs/profile-reference.md lists every key.
name: staging

ray:
  dashboard: http://ray-head.example:8265
  client: ray://ray-head.example:10001     # optional; needs the cluster's own Ray and Python versions here
  token: ${RAY_AUTH_TOKEN:-}               # optional; or token_file

queue:
  url: http://ray-head.example:8264

kubernetes:
  kubeconfig: ~/.kube/staging
  context: staging                         # the current context is never used
  image: registry.example/base:1           # optional; needs a POSIX shell, and nvidia-smi on GPU nodes

kai: {}                                    # names, namespaces and features are read from the cluster

gpu_budget: 4                              # the most GPUs that a run holds at once

# waivers:
#   - check: kai/test_sharing.py::*
#     reason: sharing is off until the driver upgrade
#     expires: 2027-03-31
