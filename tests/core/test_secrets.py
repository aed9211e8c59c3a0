"""What is masked and what stays readable. test_secrets_in_runs.py follows secrets through whole runs."""

import base64
import html
import json
import pprint
import shlex
import textwrap
from dataclasses import asdict
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import quoteattr

import markupsafe
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from seatrial import evidence, output, records, redaction, text
from seatrial.clients.shell import Shell
from seatrial.errors import Failed
from seatrial.profile import parse_profile
from seatrial.redaction import redact

RANDOM = "Zq8xV2mK9pLw4Rt7Yb3NcE5u"
AWKWARD = "Qz'7\"k\\ <é&/+>?~$Wv"


def load(*settings):
    return parse_profile({"name": "test"}, ["slurm.host=local://", *settings], source="test")


@pytest.mark.parametrize(
    "encode",
    [
        str,
        repr,
        ascii,
        quote,
        quote_plus,
        json.dumps,
        shlex.quote,
        html.escape,
        markupsafe.escape,
        quoteattr,
        lambda secret: quote(quote(secret, safe=""), safe=""),
        lambda secret: json.dumps(secret, ensure_ascii=False),
        lambda secret: json.dumps(json.dumps(secret)),
        lambda secret: repr(shlex.quote(secret)),
        lambda secret: repr(secret.encode()),
        lambda secret: secret.encode().hex(),
        lambda secret: yaml.safe_dump(secret, default_style="'", allow_unicode=True),
    ],
)
def test_an_encoded_secret_is_masked_whole(encode):
    redaction.register(AWKWARD)
    assert redact(str(encode(AWKWARD))).strip("b'\"\\\n") == "***"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
@pytest.mark.parametrize("user", ["", "a:", "me:", "bob:"])
def test_base64_is_masked_at_any_alignment(encode, user):
    secret = AWKWARD + "???>>>" + RANDOM * 2
    redaction.register(secret)
    left = redact(encode(f"{user}{secret}!".encode()).decode())
    assert len(left.replace("***", "").replace("\n", "")) <= 2 * len(user) + 6 + 9 * (encode is base64.encodebytes)


def test_pieces_and_lines_of_a_secret_are_masked():
    redaction.register(RANDOM)
    redaction.register("first-line\nsecond-line")
    assert redact(f"a {RANDOM[:10]} b {RANDOM[5:17]} c {RANDOM[-11:]}") == "a *** b *** c ***"
    assert redact(f"'{RANDOM[:4]}...{RANDOM[-5:]}'") == "'***...***'"
    assert redact("E  first-line\nE  second-line") == "E  ***\nE  ***"
    assert text.first(f"abc {RANDOM}", 7) == "abc ***"
    assert text.last(f"{RANDOM} abc", 7) == "*** abc"


@given(
    st.text(), st.text(min_size=16, max_size=30).filter(lambda secret: len(secret.strip("* ").strip()) >= 16), st.text()
)
def test_any_secret_is_masked_in_any_text(before, secret, after):
    redaction._known = frozenset()
    redaction.register(secret)
    assert secret not in redact(before + secret + after)


@pytest.mark.parametrize(
    "name",
    """REGISTRY_TOKEN SLURM_JWT PGPASSWORD MYSQL_PWD DB_PASS AWS_SECRET_ACCESS_KEY NGC_API_KEY apiKey GITHUB_PAT
    npm_config__authToken DOCKER_AUTH_CONFIG SSHPASS GPG_PASSPHRASE SECRET_KEY_BASE TOKEN2 SLACK_WEBHOOK_URL""".split(),  # noqa: SIM905
)
def test_a_variable_with_a_secrets_name_is_masked(monkeypatch, name):
    monkeypatch.setenv(name, "swordfish")
    assert redact("it is swordfish") == "it is ***"


@pytest.mark.parametrize(
    "variable",
    [
        "SSH_AUTH_SOCK=/tmp/ssh-XXXXa1B2c3/agent.4711",
        "PWD=/srv/checks",
        "OLDPWD=/srv/other",
        "TOKENIZERS_PARALLELISM=false",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN=true",
        "RAY_TOKEN_FILE=secrets/ray",
        "GOOGLE_APPLICATION_CREDENTIALS=/etc/google/site.json",
        "SSH_KEY=~/.ssh/id_ed25519",
        "MAX_NEW_TOKENS=4096",
        "TOKEN_URL=https://login.example/oauth/token",
        "XAUTHORITY=/home/me/.Xauthority",
        "GIT_AUTHOR_NAME=Somebody",
        "RAY_AUTH_MODE=token",
        "IMAGE_PULL_SECRET=regcred",
        "KEYBOARD=german",
        "DB_PASSWORD=passed",
    ],
)
def test_a_variable_that_only_mentions_secrets_stays_readable(monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    assert redact(f"it is {variable.partition('=')[2]}") == f"it is {variable.partition('=')[2]}"


def test_the_keys_and_hosts_in_a_secret_stay_readable(monkeypatch):
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps({"auths": {"registry.site.example": {"x": AWKWARD}}}))
    monkeypatch.setenv("CHAT_WEBHOOK", "https://chat.site.example/hooks/swordfish")
    images = '["registry.site.example/cuda", "https://chat.site.example/"]'
    assert redact(f"{images} {AWKWARD} hooks/swordfish") == f"{images} *** ***"


def test_a_command_line_gives_away_no_secret_and_loses_no_label():
    redaction.suspect_arguments(["--sett", "ray={token: swordfish, a: b}", "--password", "abcd", "-k", "token", "slow"])
    redaction.suspect_arguments(["--set", "kai.label_key=site.example/pool", "--set=a.b=[{key: dedicated}]"])
    assert (
        redact("swordfish me%3Aabcd slow site.example/pool dedicated")
        == "*** me%3A*** slow site.example/pool dedicated"
    )


@pytest.mark.parametrize("password", ["Xc5/Vb8Nm2Qw", "/Vb8+Nm2/Qw==", "12/Vb8Nm2Qw", "a#b?c/d"])
def test_a_password_in_a_url_may_hold_a_slash(monkeypatch, password):
    monkeypatch.setenv("DATABASE_URL", url := f"postgresql://bob:{password}@db/x")
    assert redact(f"{url} {password}") == "postgresql://bob:***@db/x ***"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda line: yaml.dump({"a": line}),
        lambda line: yaml.dump({"a": line}, default_style='"'),
        lambda line: json.dumps(yaml.dump({"a": line})),
        lambda line: pprint.pformat({"a": line}),
        lambda line: textwrap.indent(textwrap.fill(line), "E   "),
    ],
)
def test_a_passphrase_is_masked_wherever_a_line_is_wrapped(wrap):
    redaction.register("correct horse battery")
    for length in range(8, 20):
        shown = redact(wrap("word " * length + "correct horse battery"))
        assert not any(word in shown for word in ("correct", "horse", "battery")), shown


def test_bytes_and_numbers_can_be_registered():
    for secret in (RANDOM.encode(), key := b"\xff\x00key\x80", 48151623):
        redaction.register(secret)
    assert redact(f"{RANDOM} {key} {key.hex()} {base64.b64encode(key).decode()} 48151623") == "*** b'***' *** *** ***"
    with pytest.raises(TypeError, match=r"not list$"):
        redaction.register([RANDOM])


def test_a_number_that_is_a_secret_is_not_recorded(monkeypatch):
    monkeypatch.setenv("PIN_PASSWORD", "48151623")
    monkeypatch.setattr(evidence, "_record", record := records.CheckRecord("a", "site"))
    evidence.sample("pin", 48151623.0, node="a")
    with pytest.raises(Failed, match=r"pin is \*\*\*, under"):
        evidence.measure("pin", 48151623, floor=1e9)
    assert (record.samples, record.measurements, len(record.caveats)) == ([], [], 2)


def test_a_password_in_any_variables_url_is_masked(monkeypatch):
    monkeypatch.setenv("SOME_PROXY", "http://me:p%40ss-word@proxy.example:3128")
    assert redact("p@ss-word at proxy.example") == "*** at proxy.example"


@pytest.mark.parametrize("value", [RANDOM, AWKWARD, "hunter22", "correct-horse-battery", "0f8fad5b" * 4, "pa$$w0rd!"])
@pytest.mark.parametrize("key", ["slurm.setup", "slurm.wrapper", "queue.runtime_env.env_vars.A"])
def test_what_a_command_takes_from_the_environment_is_masked(monkeypatch, key, value):
    monkeypatch.setenv("OPAQUE", value)
    load("queue.url=http://queue.example", f"{key}=login ${{OPAQUE}}")
    assert redact(f"said {value}") == "said ***"


@pytest.mark.parametrize(
    "variable",
    [
        *(
            "USER=u1234567",
            "SITE=staging-eu-west-1-blue",
            "X=production",
            "X=gpu-a100",
            "X=12345678",
            "X=slurm/24.11.5",
        ),
        *("X=/scratch/ab12cd/some-long-folder-name", "X=login01.hpc.example.org", "X=http://10.0.0.1:8265/api"),
        *("X=ssh://tester@login.example", "X=nvcr.io/nvidia/cuda:12.4.1-base-ubuntu22.04", "X=module load cuda"),
    ],
)
def test_ordinary_values_from_the_environment_stay_readable(monkeypatch, variable):
    name, value = variable.split("=")
    monkeypatch.setenv(name, value)
    load(f"slurm.setup=echo ${{{name}}}", f"name=${{{name}}}")
    assert redact(value) == value


@pytest.mark.parametrize(
    ("setting", "secret"),
    [
        ("slurm.setup=export HF_TOKEN=swordfish; module load x", "swordfish"),
        ("slurm.setup=A=1 DB_PASSWORD='two words' login", "two words"),
        ('slurm.setup=export MY_SECRET="a \\" quote"', 'a " quote'),
        ("slurm.setup=setenv MY_TOKEN swordfish", "swordfish"),
        (f"slurm.setup=export LICENCE={RANDOM}", RANDOM),
        ("slurm.setup=export MY_TOKEN=${UNSET_ONE:-swordfish}", "swordfish"),
        ("slurm.setup=curl -H 'X-Api-Key: swordfish' -u me:other x", "swordfish other"),
        ("slurm.setup=docker login -u me -p swordfish x", "swordfish"),
        ("slurm.setup=curl -ume:swordfish x; curl -sSu me:other x", "swordfish other"),
        ("slurm.setup=mysql -h db -pswordfish; ipmitool -U me -P other", "swordfish other"),
        ("slurm.setup=redis-cli -a swordfish; ldapsearch -w other", "swordfish other"),
        ("slurm.setup=echo swordfish | docker login -u me --password-stdin", "swordfish"),
        ("slurm.setup=printf '%s' 'swordfish'|kinit me; gh auth login --with-token <<< other", "swordfish other"),
        ("slurm.setup=export DB=postgresql://me:sword/fish@db/x", "sword/fish"),
        ("slurm.wrapper=apptainer exec --env 'HF_TOKEN=swordfish' a.sif", "swordfish"),
        ("slurm.wrapper=tool --password swordfish", "swordfish"),
        ("slurm.submit_args=--export=ALL,HF_TOKEN=swordfish,A=b", "swordfish"),
        ("slurm.submit_args=[--token, swordfish]", "swordfish"),
        ("gpus.commands=[{name: a, run: 'API_KEY=swordfish ./burn'}]", "swordfish"),
        (f"slurm.setup=pull {RANDOM}@registry.example", RANDOM),
        ("queue={url: 'http://a', runtime_env: {env_vars: {LICENCE: " + RANDOM + "}}}", RANDOM),
        ("queue.url=https://swordfish@queue.example", "swordfish"),
        ("queue.url=https://queue.example/?a=1&access_token=sword%2Bfish", "sword+fish"),
    ],
)
def test_a_secret_written_in_a_profile_is_masked_where_it_stands_alone(setting, secret):
    load(setting)
    assert set(redact(secret).split()) == {"***"}


def test_the_rest_of_a_command_stays_readable():
    load(
        "slurm.setup=export PATH=/opt/slurm/bin:$PATH NCCL_IB_HCA=mlx5_0,mlx5_1 A_TOKEN=$(cat ~/token) B_TOKEN=$OTHER",
        "slurm.submit_args=--partition=a100x80gb --export=ALL,HF_TOKEN=swordfish,PLACE=upstairs --token-file tokens",
        "slurm.wrapper=echo ready | tee log; mysql -p inventory; mkdir -p results",
    )
    words = "/opt/slurm/bin mlx5_0,mlx5_1 cat ~/token $OTHER a100x80gb upstairs tokens ready inventory results"
    assert redact(words) == words


@pytest.mark.parametrize(
    "masked",
    [
        "https://me:***@host/a",
        "redis://:***@host",
        "https://me:***@host/a@b",
        "git+https://***@host/a.git",
        "https://***:x-oauth-basic@host",
        "GET /a?b=1&access_token=***&c=2",
        "https://host/a?X-Amz-Signature=***",
        "https://host/a?key=***",
        "PATH=/bin\nHF_TOKEN=***\n",
        'declare -x DB_PASSWORD="***"',
        "--export=ALL,MY_SECRET=***",
        '{"password": "***", "user": "me"}',
        "{'Authorization': '***'}",
        '{"name": "HF_TOKEN",\n  "value": "***"}',
        "Authorization: Basic ***",
        "Command '['login', '--password', '***']' returned",
    ],
)
def test_an_unknown_secret_is_masked_by_its_place(masked):
    assert redact(masked.replace("***", "swordfish")) == masked


@pytest.mark.parametrize(
    "words",
    [
        "ssh://tester@login.example?ssh_identity_file=/home/me/.ssh/key",
        "--set takes key=value",
        '{"key": "nvidia.com/gpu", "topologyKey": "kubernetes.io/hostname", "secretName": "regcred"}',
        "cannot read the token: permission denied",
        "setup: export HF_TOKEN=${HF_TOKEN}",
        "http://host:8265/a@b",
        "http://[::1]:8265/a@b",
        "docker://registry.example:5000/cuda12x4b7@sha256:0f8f",
        "GPU-0f8fad5b-d9cb-469f-a165-70867728950e",
        "kubernetes: 3 passed in the test_trial of the administrator",
    ],
)
def test_ordinary_text_stays(words):
    for secret in ("kubernetes-password", "trial", "admin", "pass"):
        redaction.register(secret)
    assert redact(words) == words


@pytest.mark.parametrize("masked", ["  password: ***", "X-Api-Key: ***", "tool --token *** x", "api_key = '***'"])
def test_after_a_name_in_prose_only_a_random_value_is_masked(masked):
    assert redact(masked.replace("***", RANDOM)) == masked
    assert redact(masked.replace("***", "required")) == masked.replace("***", "required")


def test_a_record_keeps_its_structure():
    check = records.CheckRecord("a/test_priority.py::test_a[priority]", "priority", "failed", "priority")
    check.timeline.append(records.Moment(1.0, "running", "x", "running"))
    info = records.SystemInfo(facts={"a priority": "priority"})
    run = records.RunRecord(1, "priority", "site", "rejected", records.Selection("", 1, 1), {"x": info}, [check])
    for secret in ("priority", "running", "reason", "failed"):
        redaction.register(secret)
    data = asdict(redaction.redact_record(run))
    assert (data["run"], data["systems"]["x"]["facts"]) == ("priority", {"a ***": "***"})
    assert (check.id, check.system) == ("a/test_priority.py::test_a[***]", "priority")
    assert (check.outcome, check.reason, check.timeline[0].lane, check.timeline[0].tone) == (
        ("failed", "***", "***", "running")
    )


def test_a_local_scheduler_still_gets_the_token_that_it_signs_in_with(monkeypatch):
    monkeypatch.setenv("SLURM_JWT", RANDOM)
    load("slurm.setup=true ${SLURM_JWT}")
    said = Shell("local://", system="slurm", limit=60).run("echo $SLURM_JWT").stdout
    assert (said, redact(said)) == (f"{RANDOM}\n", "***\n")


@pytest.mark.parametrize("unit", ["token=", "://a:", '"token":"', "eyJaaaaaaaaa.", " \n", " ", ".", "A='", RANDOM])
def test_a_megabyte_of_repeats_is_masked_to_its_end(unit):
    """A pattern that is quadratic would not end."""
    redaction.register(RANDOM)
    assert output.fit_for_log(unit * (2**20 // len(unit)) + f"\n@ :: {RANDOM}").endswith(":: ***")


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("a\n::error::b", "a\n\\::error::b"),
        ("a\r \t\u00a0::add-mask::b", "a\r \t\u00a0\\::add-mask::b"),
        ("\x1b[31m::stop-commands::b", "\x1b[31m\\::stop-commands::b"),
        ("a ##[error]b ##vso[task.complete]c", "a ## [error]b ##vso [task.complete]c"),
        ("a/test_a.py::test_a\n::1 localhost", "a/test_a.py::test_a\n::1 localhost"),
    ],
)
def test_no_line_is_a_command_to_a_ci_system(line, shown):
    assert output.fit_for_log(line) == output.fit_for_log(shown) == shown
