import pytest

from seatrial.errors import BadInput


@pytest.mark.parametrize(
    ("host", "cause"),
    [
        ("ssh://tester:hunter22@login", "use a key"),
        ("shh://login", "the connection types are"),
        ("ssh://", "expected a host"),
        ("ssh://login:port", "expected a host"),
        ("ssh://-oProxyCommand=id", "expected a host"),
        ("local://login", "expected a host"),
        ("ssh://login?identity=key", "no option identity"),
        ("ssh://login?timeout=soon", "whole number"),
        ("kubectl://login", "never assumed"),
    ],
)
def test_a_bad_host_is_refused_with_the_cause(make_run, host, cause):
    with pytest.raises(BadInput, match=cause) as raised:
        make_run({"lsf": {"host": host}})
    assert "hunter22" not in str(raised.value)


def test_a_bare_host_is_reached_by_ssh(make_run):
    assert make_run({"lsf": {"host": "tester@login"}}).profile.lsf.host == "ssh://tester@login"


def test_arguments_may_be_one_string(make_run):
    section = make_run({"lsf": {"host": "local://", "submit_args": "-R 'span[hosts=1] rusage[mem=1]'"}}).profile.lsf
    assert section.submit_args == ["-R", "span[hosts=1] rusage[mem=1]"]
    with pytest.raises(BadInput, match="no closing quotation"):
        make_run({"lsf": {"host": "local://", "submit_args": "-R 'span"}})
