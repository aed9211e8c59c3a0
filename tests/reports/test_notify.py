"""What is posted to a webhook, and when."""

import json
import re
from dataclasses import replace

import pytest

from seatrial import redaction, standings, verdict
from seatrial.errors import BadInput
from seatrial.profile import parse_profile
from seatrial.records import Measurement, NodeResult
from seatrial.reports import chat, history, notify
from seatrial.reports.past import Past

SITE = {"name": "staging", "slurm": {"host": "local://"}}
WAIVER = {"nodes": "gpu-1", "reason": "ticket 7", "expires": "2099-01-01"}
STATES = {"p": "passed", "f": "faulty", "d": "unavailable", "b": "busy", "c": "closed"}


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(notify, "PAUSES", (0, 0))


@pytest.fixture
def post(tmp_path, webhook):
    """Stores a run and announces it, as the end of a run does. Gives the notes about what was not sent."""

    def announce(run, *hooks, call=60):
        profile = parse_profile(SITE | {"notify": list(hooks) or [{"url": webhook.url}]}, source="test")
        history.keep(run, tmp_path, pytest.fail)
        return notify.announce(run, tmp_path, profile.notify, call=call)[1]

    return announce


@pytest.fixture
def night(make):
    """A run from a word. `pf-b` is a sweep that finds gpu-0 passed, gpu-1 faulty, no gpu-2, and gpu-3 busy.

    `=` before it is `--nodes`, `~` a waiver of gpu-1, and `:b` another sweep alone. Other words are outcomes.
    """

    def run(word, number):
        if word == "other":
            return make.run(make.check("other"), night=number, of=9)
        if word in ("stopped", "died"):
            checks = [make.check("a", "blocked", "slurm", reason="it was not run")] * (word == "stopped")
            return make.run(*checks, night=number, stopped="interrupted by SIGTERM")
        if word in ("passed", "failed", "blocked", "~failed", "~blocked"):
            outcome, waived = ("waived", word[1:]) if word[0] == "~" else (word, "")
            return make.run(make.check("a", outcome, "slurm", waived=waived), night=number)
        letters, _, name = word.lstrip("=~").partition(":")
        states = {f"gpu-{n}": STATES[letter] for n, letter in enumerate(letters) if letter != "-"}
        standing = {"passed": "passed", "faulty": "failed", "unavailable": "failed"}
        rows = [
            NodeResult(node, standing.get(state, "unproven"), state, cause=state.removeprefix("passed"))
            for node, state in states.items()
        ]
        failed = {row.name for row in rows if row.standing == "failed"}
        check = make.check(name or "a", "failed" if failed else "passed", "slurm", nodes=rows)
        if word[0] == "~" and failed == {"gpu-1"}:
            check.outcome, check.waived = "waived", "failed"
        made = make.run(check, night=number, of=9)
        profile = parse_profile(SITE | {"waivers": [WAIVER] * (word[0] == "~")}, source="test")
        made.nodes, made.selection.nodes = standings.of_nodes([check], {}, profile), ",".join(states) * (word[0] == "=")
        made.verdict = verdict.decide([check], nodes=made.nodes)
        return made

    return run


@pytest.mark.parametrize(
    ("nights", "posts"),
    [
        ("passed passed failed failed passed", {2: "new failure", 4: "recovered"}),
        ("failed failed other failed", {}),
        ("failed blocked failed", {}),
        ("failed blocked passed", {2: "recovered"}),
        ("passed blocked blocked passed", {1: "newly blocked", 3: "recovered"}),
        ("passed ~blocked passed ~blocked", {}),
        ("passed ~blocked blocked blocked", {2: "no longer waived"}),
        ("failed ~failed ~failed failed failed", {3: "no longer waived"}),
        ("passed stopped stopped passed", {1: "run stopped, newly blocked", 3: "recovered"}),
        ("failed stopped failed", {1: "run stopped"}),
        ("passed died died passed", {1: "run stopped", 3: "run finished"}),
        ("pfp pff pff", {1: "node failing"}),
        ("pff ppf", {1: "node recovered"}),
        ("pp pb bp pp", {}),
        ("pf pb pf", {}),
        ("pf pb pp", {2: "recovered, node recovered"}),
        ("pfp pbp pbf", {2: "new failure, node failing"}),
        ("pf pb failed", {2: "new failure"}),
        ("pf =p pf", {}),
        ("pf =-f pf", {}),
        ("pf =-p pp", {1: "recovered, node recovered"}),
        ("failed =p failed", {}),
        ("blocked =p blocked", {}),
        ("pf pp:b pf", {}),
        ("pf pf:b pp:b pf", {1: "new failure", 2: "recovered"}),
        ("pp pc =-p pc pp", {1: "node closed", 4: "node recovered"}),
        ("pp p p pp", {1: "node lost", 3: "node recovered"}),
        ("p pp", {}),
        ("pf p", {1: "node lost, recovered"}),
        ("~pd =-d ~pd", {}),
        ("~pdp ~pdd", {1: "node failing"}),
        ("~pdf ~pdb ~pdf", {}),
        ("~pd pd pd", {1: "no longer waived"}),
    ],
)
def test_only_what_got_worse_or_recovered_is_posted(night, post, webhook, nights, posts):
    for number, word in enumerate(nights.split()):
        assert post(night(word, number)) == []
    first, *later = (body["seatrial"] for body in webhook.bodies)
    assert first["previous"] is None
    assert {int(data["run"][3:]): ", ".join(c["kind"] for c in data["changes"]) for data in later} == posts


def test_a_time_that_stays_slow_is_posted_once(make, post, webhook):
    for number, seconds in enumerate([1, 9, 1, 1, 1, 9, 9]):
        post(make.run(make.check("a", measurements=[Measurement("time to start", seconds, "s")]), night=number))
    assert [body["seatrial"]["run"] for body in webhook.bodies] == ["run00000", "run00005"]


def test_the_message_has_the_news_as_text_and_as_data(night, post, webhook):
    post(night("pf", 0), {"url": webhook.url, "when": "always"})
    post(night("pf", 1), {"url": webhook.url, "when": "always"})
    first, second = webhook.bodies
    assert first["text"].startswith("seatrial on `staging`: rejected, 1 check failed; 1 of 2 nodes is faulty, 1 passed")
    assert "• node failing: `Slurm: gpu-1` `faulty`" in first["text"].splitlines()
    data = first["seatrial"]
    assert (data["verdict"], data["checks"], data["nodes"]) == ("rejected", {"failed": 1}, {"passed": 1, "failed": 1})
    assert [change["nodes"] for change in data["changes"]] == [[], ["gpu-1"]]
    assert "Nothing got worse" in second["text"]


def test_a_site_on_fire_gets_a_short_message(make, post, webhook):
    reason = "a.b " * 900
    post(
        make.run(
            *(make.check(f"{n}{'x.y' * 99}", "failed", reason=reason) for n in range(60)), make.sweep(300, range(300))
        )
    )
    (body,) = webhook.bodies
    assert len(body["text"]) < 4000
    assert len(json.dumps(body)) < 100_000
    assert body["seatrial"]["change_count"] == 62


def test_no_text_of_the_cluster_is_a_mention_or_a_link(make):
    attacks = """@channel <!here> <@U024BE7LH> <#C1|a> #general ~town-square &lt;!channel&gt; `@all` ``` [a](b) ![a](b)
    <https://a.example|b> https://a.example www.example.com a.1b.example 10.1.2.3:80 a@b.example mailto:a tel:+123
    slack://open a\u3002example a\u200b.example \uff20here"""
    for attack in (*attacks.split(), "a\n@all"):
        quoted = chat.quoted(f"x {attack}")
        assert re.fullmatch(r"`[^`<>&\n]+`", quoted)
        assert not re.search(r"[@#~\uff20]\w|\w[.\u3002][a-z]|\d\.\d|[a-z]:[\w/+]|\]\(|\u200b", quoted), attack
    assert chat.quoted("gpu-[1-3]: 2.5 s. Driver 550.54.15") == "`gpu-[1-3]: 2.5 s. Driver 550.54.15`"


def test_all_the_clusters_text_in_a_message_is_quoted(make, post, webhook):
    run = make.hostile()
    post(run)
    (body,) = webhook.bodies
    assert "script" in body["text"]
    assert "script" not in re.sub("`[^`]*`", "", body["text"])
    assert body["seatrial"]["site"] == make.HOSTILE
    assert "\0" not in chat.text(Past(replace(run, site="a\0")), [])


def test_news_that_was_not_delivered_goes_with_the_next_run_and_only_where_it_is_missing(night, post, webhook):
    hooks = {"url": f"{webhook.url}-a"}, {"url": f"{webhook.url}-b"}
    post(night("passed", 0), *hooks)
    webhook.answer = lambda path: (503, {}, "") if path.endswith("b") else (200, {}, "ok")
    (problem,) = post(night("failed", 1), *hooks)
    assert problem.startswith("notify.1: the message was not sent: the webhook answered HTTP 503")
    webhook.answer, webhook.posts = lambda path: (200, {}, "ok"), []
    assert post(night("failed", 2), *hooks) == post(night("failed", 3), *hooks) == []
    ((path, body),) = webhook.posts
    assert path.endswith("b")
    assert "• new failure (found 2026-05-29 20:26 UTC, and not sent then): `Slurm: A`" in body["text"]


@pytest.mark.parametrize(
    ("code", "tries", "words"),
    [(429, 3, "HTTP 429: no POST ***"), (500, 3, "HTTP 500"), (404, 1, "notify.0.url"), (307, 1, "redirects")],
)
def test_a_refusal_is_reported_without_the_address(night, post, webhook, code, tries, words):
    headers = {"Location": f"{webhook.url}/elsewhere", "Retry-After": "0"}
    webhook.answer = lambda path: (code, headers, f"no POST {path} at {webhook.url}")
    (problem,) = post(night("failed", 0))
    assert words in problem
    assert not any(part in problem for part in ("127.0.0.1", webhook.key, "elsewhere"))
    assert len(webhook.posts) == tries


def test_a_sign_in_page_is_no_delivery(night, post, webhook):
    webhook.answer = lambda path: (200, {}, "\n<!DOCTYPE html><title>Sign in</title>")
    (problem,) = post(night("failed", 0))
    assert "answered with a web page" in problem


def test_a_second_try_may_succeed(night, post, webhook):
    answers = iter([(502, {}, ""), (200, {}, "ok")])
    webhook.answer = lambda path: next(answers)
    assert post(night("failed", 0)) == post(night("failed", 1)) == []
    assert len(webhook.posts) == 2


def test_a_webhook_that_hangs_or_is_dead_is_given_up(night, post, webhook):
    webhook.answer = lambda path: webhook.closed.wait() and (200, {}, "")
    (problem,) = post(night("failed", 0), call=0.05)
    assert "did not answer within" in problem
    webhook.close()
    (problem,) = post(night("failed", 1))
    assert "refuses connections" in problem


@pytest.mark.parametrize(
    "setting",
    [
        "notify=URL",
        "notify=[URL]",
        "notify={url: URL}",
        "notify=[{uri: URL}]",
        "notify=[{url:URL}]",
        "notify=[{url: URL, when: daily}]",
        "notify=[{url: 'URL x'}]",
        "notify=[{url: 'xURL'}]",
    ],
)
def test_a_mistake_in_the_profile_does_not_show_the_address(setting):
    with pytest.raises(BadInput, match="notify") as error:
        parse_profile(SITE, [setting.replace("URL", "https://chat.example/in/our-own-room")], source="test")
    assert "our-own-room" not in error.value.reason + redaction.redact(
        f"x {setting}".replace("URL", "/in/our-own-room")
    )


def test_an_address_after_a_mistyped_option_is_masked():
    setting = "notify=[{url: https://chat.example/in/our-own-room}]"
    redaction.suspect_arguments(["--sett", setting])
    assert redaction.redact(setting) == "notify=[{url: https://chat.example/***}]"


def test_nodes_in_the_webhooks_domain_keep_their_names():
    parse_profile(SITE | {"notify": [{"url": "https://chat.hpc.site.example/hooks/ab3de6gh9jk2mn5p"}]}, source="test")
    assert redaction.redact("gpu-1.hpc.site.example ab3de6gh9jk2mn5p") == "gpu-1.hpc.site.example ***"
