"""Real KAI on a kind or minikube cluster of our own, with simulated GPUs."""

from seatrial.lab.local_clusters.lifecycle import down, up

__all__ = ["down", "up"]
