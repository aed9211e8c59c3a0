"""The body of a webhook's message: a short text for Slack and Mattermost, and the same as data for other programs."""

import re
import unicodedata
from collections import Counter
from dataclasses import asdict

from seatrial import verdict
from seatrial.reports import fleet, wording
from seatrial.reports.news import Item
from seatrial.reports.past import Past
from seatrial.text import first, plural, printable

MOST_LINES = 8  # with `_LONGEST`, this keeps the text under the 4,000 characters at which both products may split it
MOST_ITEMS = 40
_LONGEST = 160

_LOOKALIKES = str.maketrans({"`": "'", "<": "\u2039", ">": "\u203a", "&": "\uff06"})
_ACTIVE = re.compile(
    r"""[@\uff20] | [#~](?=\w)                     # mentions, channels and mail addresses
    | (?<=[\w+.-]):(?=//) | (?<=[^\W\d]):(?=[^\s:])  # https://, mailto: and tel:
    | (?<=\S)[.\u3002\uff0e\uff61](?=[^\W\d])      # host names
    | (?<=[^\W\d])\.(?=\d)""",
    re.VERBOSE,
)
_ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3,}")


def body(past: Past, items: list[Item]) -> dict[str, object]:
    """Both products ignore `seatrial`. Mattermost would store and show parts of `props`, so the data is not there."""
    return {"text": text(past, items), "unfurl_links": False, "unfurl_media": False, "seatrial": _data(past, items)}


def text(past: Past, items: list[Item]) -> str:
    run = past.run
    lines = [f"seatrial on {quoted(run.site)}: {run.verdict}, {wording.totals(run)}"]
    if narrowed := wording.narrowing(run):
        lines.append(f"Only part of the suite was run: {quoted(narrowed)}")
    for item in items[:MOST_LINES]:
        late = f" (found {wording.when(item.start)}, and not sent then)" * (item.run != run.run)
        lines.append(f"• {item.kind}{late}: " + " ".join(map(quoted, filter(None, [item.subject, item.detail]))))
    if rest := Counter(item.direction for item in items[MOST_LINES:]):
        lines.append(f"• and {plural(rest.total(), 'more change')}: {rest['worse']} worse, {rest['better']} recovered")
    if not past.earlier:
        lines.append("This is the first run in this report folder.")
    elif not items:
        lines.append("Nothing got worse, and nothing recovered.")
    lines.append(f"Run {quoted(run.run)}, started {wording.when(run.start)}. Its report has the details.")
    return "\n".join(lines)


def quoted(words: str) -> str:
    """Other people's text, as code that can mention nobody and make no link.

    Mattermost finds neither in code, where in plain text even a bare first name is a mention. Slack makes links of
    addresses and host names in code too, so their signs are put in brackets: `gpu-1[.]example[.]com`.
    """
    seen = "".join(sign for sign in printable(first(words, 1000)) if unicodedata.category(sign) != "Cf")
    plain = " ".join(seen.split()).translate(_LOOKALIKES).replace("](", "] (")
    safe = _ADDRESS.sub(lambda address: address[0].replace(".", "[.]"), _ACTIVE.sub(r"[\g<0>]", plain))
    return f"`{first(safe, _LONGEST).rstrip()}{'…' * (len(safe) > _LONGEST) or ' ' * (not safe)}`"


def _data(past: Past, items: list[Item]) -> dict[str, object]:
    run, previous = past.run, past.previous
    return {
        "schema": 1,
        "site": run.site,
        "run": run.run,
        "start": run.start,
        "seconds": run.seconds,
        "verdict": run.verdict,
        "previous": previous and {"run": previous.run, "verdict": previous.verdict},
        "selection": first(wording.narrowing(run), 1000),
        "stopped": first(run.stopped, 1000),
        "checks": verdict.tally(run.checks),
        "nodes": Counter(node.standing for node in fleet.machines(run, past.records).values()),
        "changes": [asdict(item) for item in items[:MOST_ITEMS]],
        "change_count": len(items),
    }
