import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial.errors import BadInput
from seatrial.profile import load_profile, parse_profile
from seatrial.profile.document import parse
from seatrial.redaction import redact

PLAIN = "name: staging\nqueue:\n  url: http://head.example:8264\ntimeouts:\n  react: 120\n"
QUEUE = "queue: {url: 'http://head.example'}\n"


@pytest.fixture
def load(tmp_path):
    def load(content, *settings, name="site.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_profile(tmp_path / name, settings)

    return load


def refusal(load, *arguments):
    with pytest.raises(BadInput) as caught:
        load(*arguments)
    return f"{caught.value.reason} {caught.value.hint}"


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", " \t\n"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + PLAIN.encode("utf-16-be"),
        "---\n\t# a comment\n" + PLAIN + "...\n",
        PLAIN.replace("120", "2m"),
        PLAIN.replace("120", "1m 60s"),
        PLAIN.replace("8264", "8264/"),
        PLAIN + "waivers:\n",
    ],
)
def test_a_profile_means_the_same_however_it_was_saved(load, saved):
    assert load(saved) == load(PLAIN)


def test_a_bare_system_is_declared(load, tmp_path):
    (tmp_path / "config").touch()
    profile = load("kubernetes: {kubeconfig: config, context: 0123}\nkai:\n")
    assert profile.systems == ["kubernetes", "kai"]
    assert (profile.name, profile.kubernetes.context) == ("site", "0123")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN.replace("  url", "\turl"), "site.yaml:3: is indented with a tab"),
        (PLAIN.replace("url", "ulr"), "site.yaml:3: queue.ulr: unknown key. Did you mean url?"),
        (PLAIN.replace("  url", "url"), "It belongs under queue"),
        (PLAIN + "  queue: {}", "It belongs at the top level"),
        (PLAIN + "name: again", "site.yaml:6: duplicate key 'name', first given at"),
        (PLAIN.replace("120", "soon"), "site.yaml:5: timeouts.react: expected a duration"),
        (PLAIN.replace("120", "0"), "greater than 0"),
        (PLAIN.replace("http://", ""), "queue.url: expected an address"),
        (PLAIN.replace("8264", "port"), "queue.url: expected an address"),
        (PLAIN.replace("staging", "${NO_SUCH_VARIABLE}"), "site.yaml:1: name: the environment variable NO_SUCH_VA"),
        (PLAIN + "disruptive: perhaps", "expected true or false"),
        (PLAIN + "waivers: [{check: a, reason: b, expires: 01/02/2027}]", "waivers[0].expires: expected a date"),
        (PLAIN + "kai: {}", "kai needs a kubernetes section"),
        (PLAIN + "x: !!python/object:os.system {}", "tags are not supported"),
        (PLAIN + "---\n" + PLAIN, "single document"),
        (PLAIN.replace("staging", "caf\xe9").encode("cp1252"), "site.yaml:1: is not UTF-8"),
        (PLAIN.replace("name: ", "name:\u00a0"), "site.yaml:1: has a no-break space"),
        (f"```yaml\n{PLAIN}```", "Markdown code fence"),
        ("queue:\n", "queue.url: is required"),
        ("name: x", "no system is declared"),
        ("", "is empty"),
        ("- a", "must hold keys"),
        ("extends: site", "goes in a circle"),
        ("extends: missing.yaml", "site.yaml:1: extends: there is no profile"),
        ("a: &a [*a]", "larger or deeper"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "larger or deeper"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_mistake_is_named(load, content, cause):
    assert cause in refusal(load, content)


def test_extends_merges_and_paths_start_at_the_file_that_gives_them(load, tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/token").write_text("from-the-base\n")
    load(PLAIN.replace("timeouts", "  token_file: token\nlsf: {host: 'local://'}\ntimeouts"), name="base/all.yaml")
    profile = load("extends: base/all.yaml\nqueue:\nlsf: false\ntimeouts: {call: 3s}")
    assert (profile.name, profile.systems) == ("site", ["queue"])
    assert (profile.timeouts.call, profile.timeouts.react) == (3, 120)
    assert profile.queue.read_token() == "from-the-base"


def test_settings_win_and_are_blamed_for_their_own_mistakes(load):
    profile = load(PLAIN, "timeouts.react=5s", "waivers=[{check: a, reason: b, expires: 2030-01-01}]")
    assert (profile.timeouts.react, profile.waivers[0].check) == (5, "a")
    assert refusal(load, PLAIN, "timeouts.react=x").startswith("--set timeouts.react: timeouts.react: expected")
    assert "key=value" in refusal(load, PLAIN, "react")


def test_variables_are_values_and_never_yaml(load, monkeypatch):
    monkeypatch.setenv("WHERE", "a: [b] # ${HOME}")
    monkeypatch.setenv("BUDGET", "3")
    profile = load(QUEUE + "name: ${WHERE} $${KEPT} ${UNSET_ONE:-fallback}\ngpu_budget: ${BUDGET}")
    assert (profile.name, profile.gpu_budget) == ("a: [b] # ${HOME} ${KEPT} fallback", 3)


def test_secrets_are_masked_once_read_and_absent_from_mistakes(load):
    load("queue: {url: 'http://me:hunter22@head.example', token: tok-planted}")
    assert redact("hunter22 tok-planted") == "*** ***"
    assert "other-planted" not in refusal(load, "queue: {url: other-planted, tokn: other-planted}")
    assert "other-planted" not in refusal(load, "queue:\n  token: other-planted: x")


@given(st.lists(st.sampled_from([*"-:[]{},&*!|>'\"#?%\t\n ", "\n  ", ": ", "queue", "url", "timeouts", "${", "<<"])))
def test_any_text_loads_or_is_refused_in_words(tmp_path_factory, pieces):
    try:
        data = parse("".join(pieces), "text", tmp_path_factory.getbasetemp())
        outcome = parse_profile(data if isinstance(data, dict) else {}, source="text").name
    except BadInput as error:
        outcome = error.reason
    assert outcome.startswith("text")


@pytest.mark.parametrize("values", ["a: *hunter2", "a: &hunter2 x\nb: &hunter2 y", "a: !hunter2!x y"])
def test_an_unquoted_password_that_yaml_takes_for_its_own_syntax_is_not_repeated(load, values):
    said = refusal(load, PLAIN + values)
    assert "Quote a value" in said
    assert "hunter2" not in said


def test_a_profile_with_too_many_values_is_refused_before_its_end_is_parsed(load, monkeypatch):
    monkeypatch.setattr("seatrial.profile.document.MOST_VALUES", 100)
    assert "more than 100 values" in refusal(load, "a:\n" + "- a\n" * 1000 + "b: [")
