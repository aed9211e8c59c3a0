"""`report.html`: one file that loads nothing, and needs its script only to filter."""

import base64
import hashlib
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import resources, util
from pathlib import Path
from types import CodeType

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup, escape

from seatrial import verdict
from seatrial.reports import by_run, changes, node_wording, wording
from seatrial.reports.page import charts, nodes, tables, timeline
from seatrial.reports.past import Past
from seatrial.text import duration, listing, plural


class _Compiled(jinja2.FileSystemBytecodeCache):
    """Keeps the templates' code for as long as the process lasts, and beside Python's own if that may be written."""

    def __init__(self) -> None:
        super().__init__(str(Path(util.cache_from_source(__file__)).parent))
        self._code: dict[str, CodeType | None] = {}
        self._compilers = [Path(file).stat().st_mtime_ns for file in (__file__, jinja2.__file__)]

    def get_source_checksum(self, source: str) -> str:
        return super().get_source_checksum(f"{self._compilers}{source}")

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.code = self._code.get(bucket.key)
        if not bucket.code:
            with suppress(Exception):  # a damaged file is compiled again
                super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._code[bucket.key] = bucket.code
        if not sys.dont_write_bytecode:
            with suppress(OSError):
                super().dump_bytecode(bucket)


_COMPILED = _Compiled()


def compile_templates() -> None:
    """Do ahead of time what takes most of the time of a small report."""
    environment = _environment()
    for file in resources.files(__name__).iterdir():
        if file.name.endswith(".html"):
            environment.get_template(file.name)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        bytecode_cache=_COMPILED,
    )
    environment.filters |= {"prose": _prose, "anchor": _anchor, "duration": duration, "when": wording.when}
    environment.filters["word"] = lambda text: re.sub(r"\W", "", text)
    return environment


def render(past: Past, fingerprint: str = "") -> str:
    """`fingerprint` is the SHA-256 of `verdict.json`, which ties a signed copy to its record."""
    return "".join(in_pieces(past, fingerprint))


def in_pieces(past: Past, fingerprint: str = "") -> Iterator[str]:
    """The same page, for writing without ever holding it whole."""
    environment = _environment()
    environment.globals |= {"wording": wording, "verdict": verdict, "timeline": timeline, "node_wording": node_wording}
    environment.globals |= {
        "plural": plural,
        "listing": listing,
        "past": past,
        "run": past.run,
        "series": tables.series,
    }
    found = changes.find(past)
    script = _read("filter.js")
    pieces = environment.get_template("page.html").stream(
        style=Markup(_read("style.css") + _read("history.css") + _read("print.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        fingerprint=fingerprint,
        selected={check.id for check in past.run.checks},
        changes=found,
        remark=changes.remark(past, found),
        result=wording.result(past.run),
        systems=tables.systems(past.run),
        maps=nodes.maps(past),
        groups=node_wording.groups(past.run, past.records),
        tallies=nodes.tallies(past),
        readings=tables.readings(past),
        charted=charts.of_run(past.run),
        not_proven=tables.not_proven(past.run),
        by_run=by_run,
        history=by_run.pictures(past),
        pictured=timeline.most_telling(past.run),
    )
    pieces.enable_buffering(1000)  # a large site's page has a million of them
    return pieces


def _read(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _prose(text: str) -> Markup:
    """`text` escaped, with what stands in backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def _anchor(check_id: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "-", check_id.rpartition("::")[2].removeprefix("test_"))[:40].strip("-")
    return f"{name}-{hashlib.sha256(check_id.encode()).hexdigest()[:6]}"
