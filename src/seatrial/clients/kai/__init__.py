"""KAI Scheduler, driven through the Kubernetes API in a way that evicts no one else."""
