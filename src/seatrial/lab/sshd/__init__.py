"""A real OpenSSH server on loopback, as a login host for the batch schedulers."""
