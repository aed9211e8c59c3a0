# yaml-language-server: $schema=profile.schema.json
# The cluster that `seatrial lab up --on minikube` makes: real KAI, simulated GPUs. See docs/kind.md.
name: minikube

kubernetes:
  kubeconfig: ~/.kube/seatrial-minikube
  context: seatrial
  simulated_gpus: true
  # The simulator's nvidia-smi has no -L, so a pod's GPUs are read from what it was handed.
  list_gpus: printenv MOCK_NVIDIA_VISIBLE_DEVICES || printenv NVIDIA_VISIBLE_DEVICES

kai:
  simulated_gpus: true

disruptive: true  # no one else works here
