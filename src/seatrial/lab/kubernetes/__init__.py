"""A real Kubernetes control plane, and an agent that plays its nodes."""
