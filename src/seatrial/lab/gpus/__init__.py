"""Simulated GPUs, shared by the parts that schedule them."""
