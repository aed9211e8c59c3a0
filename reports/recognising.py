"""Tells seatrial's reports from other people's files of the same name, by what every release has written in them."""

import re
from pathlib import Path

_HEAD = 64_000
_SIGNS = {
    "verdict.json": rb'(?s)\A(?=\s*\{)(?=.*"schema": ?\d)(?=.*"run": ?")(?=.*"site": ?")(?=.*"selection": ?\{)',
    "junit.xml": rb'<testsuites name="seatrial on ',
    "report.html": rb"\xc2\xb7 seatrial</title>",
    "summary.md": rb"\A## \S+ .*: \**(?i:accepted|rejected|inconclusive)\b.*\n\n.*, run \w+\.\n",
    "metrics.prom": rb"\A# HELP seatrial_verdict ",
    "allure.html": rb"(?i)<title>[^<]*: (?:accepted|rejected|inconclusive)\b[^<]*</title>",
    "executor.json": rb'"name": "seatrial"',
    "environment.properties": rb"(?m)^seatrial=",
    "categories.json": rb"The cluster is broken",
}
_RESULT = rb'"historyId": "[0-9a-f]{32}\.d41d8cd98f00b204e9800998ecf8427e"'
_UNSIGNED = re.compile(r"[0-9a-f-]{36}-attachment\.txt|history(/(history|history-trend|duration-trend)\.json)?")
_DRAFT = re.compile(r"([0-9a-f-]{36}-(result|attachment)|history/.*|executor|environment|categories)\.\w+\.tmp")


def is_ours(path: Path) -> bool:
    """Whether `path`, which has the name of a report, is one. An empty file is: to replace it loses nothing."""
    if path.is_dir():
        return path.name == "allure-results" and not path.is_symlink() and _are_our_results(path)
    if path.name == "allure.html" and is_ours(path.with_name("verdict.json")) and _has(path, rb"(?i)allure", -1):
        return True  # not every version of Allure gives its page our title
    return path.name in _SIGNS and _has(path, _SIGNS[path.name], _HEAD)


def _are_our_results(folder: Path) -> bool:
    """A run that was killed while it wrote or removed them has left any part of them."""
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
    signed = [name for name in names if not (_UNSIGNED.fullmatch(name) or _DRAFT.fullmatch(name))]
    if names and not signed:
        verdict = folder.with_name("verdict.json")
        return is_ours(verdict) or folder.with_name("history").is_dir()
    return all(
        _has(folder / name, _RESULT, -1) if name.endswith("-result.json") else is_ours(folder / name) for name in signed
    )


def _has(path: Path, sign: bytes, length: int) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(length)
    return not head or bool(re.search(sign, head))
