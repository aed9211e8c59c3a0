"""The files that come with seatrial, by the paths that they have in its source tree."""

from pathlib import Path

from seatrial import registry

FOLDERS = ("ci", "deploy", "examples/site-checks")
ROOT = registry.suite_folder("seatrial.suites").parent  # the checkout, or the installed package


def names() -> list[str]:
    files: list[Path] = [file for folder in FOLDERS for file in (ROOT / folder).iterdir() if file.is_file()]
    return sorted(file.relative_to(ROOT).as_posix() for file in files)


def text(name: str) -> str:
    return (ROOT / name).read_text(encoding="utf-8")
