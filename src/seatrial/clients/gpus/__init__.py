"""The GPU fleet: one reading of `nvidia-smi`, and sweeps over the nodes of any scheduler."""
