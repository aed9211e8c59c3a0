"""What the checks submit: manifests, job scripts and probes."""

from importlib import resources


def read(name: str) -> str:
    """The text of a scenario, such as `read("lsf/heartbeat.sh")`."""
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
