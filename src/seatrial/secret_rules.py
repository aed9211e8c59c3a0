"""What counts as a secret: by its name, by its look, or by its place in a URL, a header or a command line.

Every pattern here is bounded or possessive, so that the time stays linear in the text.
"""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote, unquote_plus

from seatrial.secret_forms import Span

_SECRET = re.compile(
    r"(?:token|secret|passw(?:or)?d|passphrase|credential|authorization|cookie|jwt|webhook)s?(?:_|$)|^secret"
    r"|(?:api|access|private)key(?:_|$)|(?:^|_)(?:key|pass|pw|pat|auth|creds?|bearer|sig|signature)$|_pwd$|sshpass"
    r"|(?:api|access|private|license)_keys?_|_key_(?:data|base64|b64)$|auth_(?:config|header)$"
)
_ABOUT_A_SECRET = re.compile(
    r"(?:^|_)(?:files?|path|dir|sock|url|uri|endpoint|host|names?|namespace|user|username|id|ref|type|mode|method"
    r"|provider|helper|backend|store|ttl|timeout|expiry|lifetime|length|limit|count|enabled)$"
    r"|^(?:no|max|min|num|use)_|pull_secrets?$"
)
_MENTIONS_ONE = re.compile("token|secret|passw|credential", re.IGNORECASE)
_NAMES_A_THING = re.compile(
    r"(?:^|_)(?:user|logname|\w*name|home|site|host|node|cluster|context|namespace|account|project|partition|queue|qos"
    r"|reservation|image|tag|version|sha|commit|branch|dir|path|file|id)s?$"
)
_SWITCHES = {"true", "false", "none", "null", "auto", "enabled", "disabled", "required", "optional"}
_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_HOST = r"[a-z0-9-]{1,63}+(?:\.[a-z0-9-]{1,63}+(?=\.)){0,9}\.(?:[a-z]{2,12}|\d{1,3})(?::\d+)?"
_ADDRESS = re.compile(rf"(?:[a-z][a-z0-9+-]*+://[^/?#]*+|(?:[a-z][\w.-]{{0,31}}@)?{_HOST}(?=/|$))(.*)")
_PATH = re.compile(r"(?:~\w*|\.{1,2})?/[\w./@:+-]*")

_USERINFO = re.compile(r"://([^/\s:@\"<>]{0,2000}+)(?::([^/\s\"<>]{0,2000}|(?:[^\s\"<>@:]|:(?!//)){1,256}+))?@")
_TAKES_PATHS = re.compile(r"(?:https?|wss?|docker|oras|oci)$", re.IGNORECASE)
_TAKES_TOKENS = re.compile(r"(?:https?|wss?|ray|grpcs?|rediss?)$", re.IGNORECASE)
_ASSIGNED = re.compile(r"(?<![\w.-])([\w.-]{2,100}+)=")
_VALUE = re.compile(r"""'([^'"\n]{1,4096}+)'|\\?"((?:[^"\\\n]|\\[^"\n]){1,4096}+)\\?"|([^\s"'\\<>&;]{1,8192}+)""")
_QUOTED_PAIR = re.compile(
    r"""["'](?!name["'])([\w.-]{2,100}+)["'](?::|,\s{0,40}["']value["']:) ?(["'])((?:(?!\2)[^\\\n]|\\.){4,8192}+)\2"""
)
_LISTED_OPTION = re.compile(r"""["']--([\w-]{2,100}+)["'], ?(["'])(?!-)((?:(?!\2)[^\\\n]|\\.){4,8192}+)\2""")
_LOOSE_PAIR = re.compile(
    r"""(?<![\w.-])(?:([\w.-]{2,100}+)(?::| =)|(--[\w-]{2,100}+)) ["']?(?=([\w.~+/=-]{8,8192}+))"""
)
_SHAPES = {  # by a string that every match holds
    "earer ": re.compile(r"\b[Bb]earer ([\w.~+/=-]{16,})"),
    "uthorization": re.compile(r"[Aa]uthorization[\"']?: ?[\"']?(?:Basic|Bearer|[Tt]oken|Negotiate) ([\w.~+/=-]{4,})"),
    "PRIVATE KEY-----": re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----((?:[A-Za-z0-9+/=\s]|\\+[nr/])++)"),
    "hooks": re.compile(r"(?:hooks\.slack\.com/[a-z]{1,20}/|/hooks/(?=[a-z0-9]{26}\b))([\w/]{20,200})"),
    "eyJ": re.compile(r"(?<![\w-])(eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*)"),
    "hf_": re.compile(r"(?<![\w-])(hf_[A-Za-z0-9]{30,})"),
    "gh": re.compile(r"(?<![\w-])(gh[opsur]_[A-Za-z0-9]{30,})"),
    "github_pat_": re.compile(r"(?<![\w-])(github_pat_\w{40,})"),
    "glpat-": re.compile(r"(?<![\w-])(glpat-[\w-]{20,})"),
    "nvapi-": re.compile(r"(?<![\w-])(nvapi-[\w-]{20,})"),
    "xox": re.compile(r"(?<![\w-])(xox[abp]-[\w-]{20,})"),
}

_WORD = r"""((?:'[^']{0,8192}+'|"(?:[^"\\]|\\.){0,8192}+"|\\.|[^\s;&|<>()'"\\]){1,8192}+)"""
_NAMED_IN_COMMAND = re.compile(r"(?<![\w.-])(?:([\w.-]{1,100}+)=|(?:--|setenv +|set +(?:-\w+ +)?)([\w.-]{1,100}+) +)")
_SHELL_WORD = re.compile(_WORD)
_REST_OF_QUOTE = re.compile(r"""[^\s'"]{1,8192}+""")
_HEADER = re.compile(r"""(?:^|['"{,] ?)([\w-]{1,100}+): *(?:[A-Za-z]{5,9} )?['"]?([^'"\s]{1,8192}+)(?=['"]|$|(?<=,))""")
_LOGIN = re.compile(rf"(?<!\S)(?:-[fkLsSv]{{0,6}}[uU] ?|(?:--user|--proxy-user|--creds)[ =]){_WORD}")
_READS_ONE = r"(?:--[\w-]{1,20}-stdin|--with-token|\bsudo -S|\bkinit)\b"
_BEFORE_A_PASSWORD = (
    r"\b(?:sshpass|login|mongosh)\b.{0,200}? -p ?",
    r"\b(?:mysql|mariadb)[^;|&\n]{0,200}? -p",
    r"\bipmitool\b[^;|&\n]{0,200}? -P ?",
    r"\bredis-cli\b[^;|&\n]{0,200}? -a ",
    r"\bldap[a-z]{3,6} (?:[^;|&\n]{0,200}? )?-w ?",
    rf"{_READS_ONE}[^;|&\n]{{0,200}}?<<< ?",
    rf"\b(?:echo(?: -[ne]{{1,2}})?|printf(?: \S?%s\S{{0,4}})?) (?=[^|\n]{{1,4096}}+\|[^;|&\n]{{0,200}}?{_READS_ONE})",
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """`HF_TOKEN`, `db-password` and `apiKey` are; `TOKEN_FILE` and `TOKENIZERS_PARALLELISM` are not."""
    words = _in_words(name)
    return bool(_SECRET.search(words) and (not _ABOUT_A_SECRET.search(words) or words.endswith("webhook_url")))


def is_secret(name: str, value: str) -> bool:
    """Whether `name` is a secret's, and `value` is not a switch, a small number or the path of a file."""
    if not is_secret_name(name):  # Vault's SECRET_ID is one, and a SECRET_NAME is not
        return bool(_MENTIONS_ONE.search(name)) and not is_ordinary("", value)
    if value.lower() in _SWITCHES:
        return False
    if re.fullmatch(r"[\d.]{1,7}", value):
        return "pass" in name.lower()
    return "pass" in name.lower() or not (_PATH.fullmatch(value) and (_exists(value) or not looks_random(value)))


def is_surely_secret(name: str, value: str, *, any_key: bool = False) -> bool:
    """As `is_secret`, for places where `key` or `topologyKey` is more often a label's than a secret's name."""
    if len(value) < 4 or _is_reference(value) or not is_secret(name, value):
        return False
    vague = re.search(r"(?<!api_)(?<!access_)(?<!secret_)(?<!private_)(?<!license_)(?<![^_])key$", _in_words(name))
    return any_key or not vague or (len(value) >= 16 and looks_random(value))


def is_ordinary(name: str, value: str, *, strictly: bool = False) -> bool:
    """Whether a variable without a secret's name holds a name, number, path, address or image.

    `strictly` is for command lines, where a token is as likely as a name: there, words are ordinary only if short.
    """
    if len(value) < 8 or _NAMES_A_THING.search(_in_words(name)) or re.fullmatch(r"[\d.,:-]{1,15}", value):
        return True
    if _PATH.fullmatch(value):
        return _exists(value) or not re.search(r"[A-Za-z0-9]{24}", value)
    if address := _ADDRESS.fullmatch(value):
        return not looks_random(re.sub(r"@sha256:\w+$", "", address[1]))
    if strictly and not all(map(_is_short_and_plain, value.split())):
        return False
    return not looks_random(value)


def looks_random(value: str) -> bool:
    """Whether a part of `value` mixes digits and capitals as no word or model number does, or is a UUID."""
    if re.search(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-", value):
        return True
    for part in re.findall(r"[A-Za-z0-9]{6,}", value):
        runs = len(_RUN.findall(part))
        if len(part) >= 24 or (runs >= 5 and len(part) / runs < 4) or (len(part) >= 16 and re.search(r"\d", part)):
            return True
    return False


def in_output(text: str) -> Iterator[Span]:
    """The places in any text that hold a secret by their form, whether or not the secret is known."""
    if "@" in text:
        yield from _in_userinfo(text)
    if "=" in text:
        yield from _in_assignments(text)
    if '":' in text or "':" in text:
        yield from (pair.span(3) for pair in _QUOTED_PAIR.finditer(text) if is_surely_secret(pair[1], pair[3]))
    if "--" in text:
        yield from (pair.span(3) for pair in _LISTED_OPTION.finditer(text) if is_surely_secret(pair[1], pair[3]))
    # `password: ...` and `--token ...` are also prose, so there the value's look decides.
    for pair in _LOOSE_PAIR.finditer(text) if ": " in text or " = " in text or "--" in text else ():
        name, value = pair[1] or pair[2], pair[3]
        if is_secret_name(name) and not is_ordinary("", value) and is_surely_secret(name, value):
            yield pair.span(3)
    for sign, shape in _SHAPES.items():
        if sign in text:
            yield from (match.span(1) for match in shape.finditer(text))


def in_urls(text: str) -> Iterator[str]:
    """The credentials in the URLs of `text`, as written and decoded."""
    for url in re.findall(r"(?<![\w+])[\w+]{1,20}+://\S+", text) if "://" in text else ():
        for start, end in (*_in_userinfo(url), *_in_assignments(url)):
            yield from (url[start:end], unquote(url[start:end]), unquote_plus(url[start:end]))


def in_command(text: str) -> Iterator[str]:
    """The secrets that a shell line or an argument spells out: assignments, options, headers and URLs."""
    yield from in_urls(text)
    yield from (user for user in re.findall(r"(?<![\w-])([\w-]{16,}+)@(?!sha256:)", text) if looks_random(user))
    for name, value in _HEADER.findall(text):
        if is_surely_secret(name, value, any_key="-" in name):
            yield value.rstrip(",}]")
    passwords = [_unquoted(login).partition(":")[2] for login in _LOGIN.findall(text)]
    for before in _BEFORE_A_PASSWORD if " " in text else ():
        words = (_SHELL_WORD.match(text, match.end()) for match in re.finditer(before, text))
        passwords += [_unquoted(word[0]) for word in words if word]
    yield from (password for password in passwords if password and not _is_reference(password))
    taken = 0
    for named in _NAMED_IN_COMMAND.finditer(text):
        name, start = named[1] or named[2], named.end()
        if start < taken or not (is_secret_name(name) or name.isupper()):
            continue
        if word := _SHELL_WORD.match(text, start) or _REST_OF_QUOTE.match(text, start):
            value = re.split(r",\w+=", _unquoted(word[0]))[0]  # --export=ALL,A=1,B=2
            if not (_is_reference(word[0]) or (named[2] and value.startswith("-"))) and (
                is_surely_secret(name, value, any_key=name.isupper()) or not is_ordinary(name, value)
            ):
                yield value
            taken = start + min(len(value), len(word[0])) if len(value) > 100 else taken


def parts_of(secret: str) -> list[str]:
    """What to mask of a secret that is a URL or a JSON object: not its keys and host names, which reports need."""
    parts: list[str] = []
    if re.fullmatch(r"\w+://\S+", secret):
        parts = [*in_urls(secret), *re.findall(r"^\w+://[^/?#]*+[/?#](.{8,})", secret)]
    elif secret.startswith("{") and secret.endswith("}"):
        values = [value for value, colon in re.findall(r'"((?:[^"\\]|\\.)*+)(?:"(\s*:)?|$)', secret) if not colon]
        parts = [value for value in values if not (_ADDRESS.fullmatch(value) and is_ordinary("", value))]
        with contextlib.suppress(ValueError):
            parts += [*in_urls(secret), *(json.loads(f'"{part}"') for part in parts)]
    return parts or [secret]


def _in_userinfo(text: str) -> Iterator[Span]:
    for match in _USERINFO.finditer(text):
        user, password = match.groups()
        scheme = text[max(0, match.start() - 6) : match.start()]
        if password and "/" in password and _is_port_and_path(scheme, user, password):
            continue
        if password and password != "x-oauth-basic" and not _is_reference(password):
            yield match.span(2)
        alone = _TAKES_TOKENS.search(scheme) and password in (None, "", "x-oauth-basic")
        if not _is_reference(user) and (alone or (len(user) >= 16 and looks_random(user))):
            yield match.span(1)


def _is_port_and_path(scheme: str, user: str, password: str) -> bool:
    """`http://host:8265/a@b` holds no password, but a base64 password may hold a slash."""
    if user.startswith("["):
        return True
    return bool(re.match(r"\d{1,5}/", password) and (_TAKES_PATHS.search(scheme) or not looks_random(password)))


def _in_assignments(text: str) -> Iterator[Span]:
    taken = 0
    for name in _ASSIGNED.finditer(text):
        if name.end() > taken and is_secret_name(name[1]) and (value := _VALUE.match(text, name.end())):
            group, taken = value.lastindex or 0, value.end()
            if is_surely_secret(name[1], value[group], any_key=text[name.start() - 1 : name.start()] in ("?", "&")):
                yield value.span(group)


def _is_short_and_plain(word: str) -> bool:
    """`gpu-a100`, `production`, `cuda/12.4` and `--qos=high` are; `hunter22` and `correct-horse-battery` are not."""
    if not re.fullmatch(r"[\w.,:/=@+;&~-]*", word) or re.fullmatch(r"(?=.*\d)[A-Za-z0-9]{8,}", word):
        return False
    return all(len(part) < 16 for part in re.split(r"[/=:,]", word.lstrip("-")))


def _is_reference(value: str) -> bool:
    """`$TOKEN`, `${TOKEN}` and `$(cat token)` say where a secret is."""
    return bool(re.match(r"\"?(?:\$[({]|\$[A-Za-z_]\w*\"?$|\$$|`)", value))


def _in_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", "_", name).strip("_").lower()


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 - Path raises for names that are too long
