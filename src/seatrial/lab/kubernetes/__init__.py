"""A real Kubernetes control plane, and an agent that plays its nodes.

A pod's containers are processes of the lab's user. Images, volumes, init containers, probes, security contexts and
resource limits have no effect.
"""
