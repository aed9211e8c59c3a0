"""Posts a run's news to the profile's webhooks. No webhook, and no fault in here, can change a verdict."""

import contextlib
import json
import re
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import urlsplit

import requests
from pydantic import TypeAdapter

from seatrial import reading, waiting
from seatrial.clients.http.causes import explain
from seatrial.errors import BadInput, Transient, Trouble, Unreachable
from seatrial.files import write_atomically
from seatrial.profile.notify import Webhook
from seatrial.records import RunRecord
from seatrial.redaction import MASK
from seatrial.reports import chat, history, news
from seatrial.reports.news import Item
from seatrial.text import duration, first, printable

PAUSES = (1.0, 2.0)  # seconds between the tries; Slack takes one message a second
LONGEST_TRY = 5.0
_LONGEST_PAUSE = 4.0  # whatever Retry-After says
_MOST_UNSENT = 200

_UNSENT = TypeAdapter(dict[int, list[Item]])
_CHECK_ADDRESS = "Check {key}.url: the webhook may have been removed, or its channel archived."


class _Later(Transient):
    """The server asks for a pause of `seconds`."""

    seconds = 0.0


def announce(run: RunRecord, reports: Path, webhooks: Sequence[Webhook], *, call: float) -> tuple[list[str], list[str]]:
    """Post to each webhook that is due. `run` is in the history already; `call` is the profile's `timeouts.call`.

    Returns:
        A note for each message that was sent, and one for each that was not.
    """
    past = history.recall(run, reports, lambda _: None)
    folder = history.site_folder(reports, run.site)
    file = folder.with_name(f"{folder.name}.unsent")
    unsent, found = _read_unsent(file), news.find(past)
    due = {}
    for place, webhook in enumerate(webhooks):
        items = [*found, *(item for item in unsent.get(place, []) if item.run != run.run)]
        if items or place in unsent or webhook.when == "always" or not past.earlier:
            due[place] = items[:_MOST_UNSENT]
    if not due:
        return [], []
    kept = _write_unsent(file, unsent | due)  # first, in case this process is killed while it waits

    def deliver(place: int) -> str:
        try:
            _post(webhooks[place], f"notify.{place}", chat.body(past, due[place]), min(call, LONGEST_TRY))
        except Trouble as error:
            again = "The next run tries again." * kept
            return printable(f"notify.{place}: the message was not sent: {error.reason}. {error.hint} {again}".strip())
        return ""

    problems = dict(zip(due, waiting.side_by_side(deliver, due), strict=True))
    sent = [place for place, problem in problems.items() if not problem]
    _write_unsent(file, {place: items for place, items in (unsent | due).items() if place not in sent})
    return [f"notify.{place}: the message was sent." for place in sent], list(filter(None, problems.values()))


def _read_unsent(file: Path) -> dict[int, list[Item]]:
    """By the webhook's place in the profile, and not its address: that is a secret, and may be corrected meanwhile."""
    with contextlib.suppress(BadInput, ValueError):
        return _UNSENT.validate_python(reading.read_json(file, limit=64 * 2**20, what="list of changes"))
    return {}


def _write_unsent(file: Path, unsent: dict[int, list[Item]]) -> bool:
    try:
        write_atomically(file, json.dumps(_UNSENT.dump_python(unsent))) if unsent else file.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def _post(webhook: Webhook, key: str, body: object, within: float) -> None:
    for pause in PAUSES:
        try:
            return _try(webhook, key, body, within)
        except Transient as error:
            time.sleep(max(pause, error.seconds if isinstance(error, _Later) else 0))
    return _try(webhook, key, body, within)


def _try(webhook: Webhook, key: str, body: object, within: float) -> None:
    """Socket time-outs bound neither a name look-up nor an answer that trickles, so a thread does the waiting."""
    url = webhook.url.get_secret_value()
    status: Future[requests.Response] = Future()
    words: Future[str] = Future()

    def send() -> None:
        try:
            with _request(url, webhook.ca_file, body, within + 1) as response:
                status.set_result(response)
                words.set_result(next(response.iter_content(4096), b"").decode(errors="replace"))
        except Exception as error:
            (words if status.done() else status).set_exception(error)

    end = time.monotonic() + within
    threading.Thread(target=send, daemon=True).start()
    try:
        response = status.result(within)
    except (TimeoutError, requests.Timeout):
        hint = "It is overloaded, or a firewall drops the traffic."
        raise Transient(f"the webhook did not answer within {duration(within)}", hint=hint) from None
    except Exception as error:
        cause = explain(error, "the webhook", f"{key}.url")
        raise type(cause)(_without_address(cause.reason, url), hint=cause.hint) from None
    said = ""
    with contextlib.suppress(Exception):
        said = first(" ".join(_without_address(words.result(end - time.monotonic()), url).split()), 200)
    if not 200 <= response.status_code < 300:
        raise _refusal(response, said, key)
    if said.lower().startswith(("<!doctype html", "<html")):  # Slack's own "ok" has the type text/html
        hint = f"Check {key}.url, and whether a proxy wants a sign-in."
        raise Unreachable("the webhook answered with a web page", hint=hint)


def _request(url: str, ca_file: Path | None, body: object, within: float) -> requests.Response:
    parts = urlsplit(url)
    on_loopback = parts.hostname in ("127.0.0.1", "::1", "localhost")  # a proxy's loopback is not ours
    return requests.post(
        url,
        json=body,
        timeout=within,
        stream=True,
        allow_redirects=False,
        verify=str(ca_file) if ca_file else True,
        auth=None if parts.username else lambda request: request,  # or else ~/.netrc would add its credentials
        proxies={"http": "", "https": "", "all": ""} if on_loopback else None,
    )


def _refusal(response: requests.Response, said: str, key: str) -> Trouble:
    code = response.status_code
    if 300 <= code < 400:  # where to may be a secret as well, and the message is not for that place
        return Unreachable(f"the webhook redirects (HTTP {code})", hint=f"Give the final address as {key}.url.")
    reason = f"the webhook answered HTTP {code}" + f": {said}" * bool(said)
    if code < 500 and code not in (408, 429):
        return Unreachable(reason, hint=_CHECK_ADDRESS.format(key=key))
    later = _Later(reason, hint="It is overloaded or restarting.")
    if re.fullmatch(r"[0-9]{1,9}", asked := response.headers.get("retry-after", "")):
        later.seconds = min(int(asked), _LONGEST_PAUSE)
    return later


def _without_address(text: str, url: str) -> str:
    """A server or a library may repeat any part of it, also those that are too plain to be masked everywhere."""
    parts = urlsplit(url)
    for part in (url, parts.netloc, parts.hostname, parts.path.strip("/") and parts.path, parts.query):
        text = text.replace(part, MASK) if part else text
    return text
