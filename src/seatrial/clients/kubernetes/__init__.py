"""Kubernetes as raw JSON over HTTP: no generated models, and a deadline on everything."""
