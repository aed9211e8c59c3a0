"""A stand-in for LSF, whose commands run and signal real processes. It answers as volclava was seen to."""
