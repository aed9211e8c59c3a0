"""A stand-in for KAI Scheduler, on the lab's real API server. It answers as KAI v0.17.0 was seen to."""
