"""The kinds of workload that are tried on KAI. Collection needs their names, and must not load the profile's model."""

from typing import Literal

KindName = Literal["Job", "JobSet", "PyTorchJob", "RayCluster"]
