"""The nightly job: what it runs, and the files that make each kind of scheduler run that."""
