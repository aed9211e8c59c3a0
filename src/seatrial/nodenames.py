"""Names of nodes."""

import fnmatch
import re
from collections.abc import Collection
from functools import cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

MOST_NAMES = 100_000


def expand(text: str) -> list[str]:
    """The names in a host list as Slurm writes it, such as `gpu-[17-32],viz-1`. A `*` or `?` stays in its name.

    Raises:
        ValueError: it is no host list, or stands for more than `MOST_NAMES`.
    """
    if odd := re.search(r"[^\w.,*?\[\]:/-]", text):
        raise ValueError(f"a list of nodes cannot hold {odd[0]!r}")
    too_many = ValueError(f"a list of nodes can hold at most {MOST_NAMES:,}")
    ranges = [ends for inside in re.findall(r"\[(.*?)\]", text) for ends in re.findall(r"(\d+)-(\d+)", inside)]
    if sum(abs(int(last) - int(first)) for first, last in ranges) > MOST_NAMES:
        raise too_many
    try:
        names = NodeSet(text, resolver=RESOLVER_NOGROUP)
    except NodeSetException as error:
        raise ValueError(f"expected nodes such as gpu-[17-32],viz-* ({error})") from None
    if len(names) > MOST_NAMES:
        raise too_many
    return list(names)


def with_commas(text: str) -> str:
    """A host list whose parts may be on lines of their own or set apart by spaces, with one comma between them."""
    return re.sub(r"[\s,]+", ",", text).strip(",")


def matches(text: str, name: str) -> bool:
    """Whether the host list `text` has the node `name`, with or without its domain, or a pattern that fits it."""
    names, patterns = _parsed(text)
    return name in names or name.partition(".")[0] in names or any(pattern.match(name) for pattern in patterns)


def unmatched(text: str, known: Collection[str]) -> list[str]:
    """The names and patterns in the host list `text` that fit none of `known`."""
    spellings = {*known, *(name.partition(".")[0] for name in known)}
    return [
        each
        for each in expand(text)
        if each not in spellings and not (_is_pattern(each) and fnmatch.filter(known, each))
    ]


@cache
def _parsed(text: str) -> tuple[frozenset[str], list[re.Pattern[str]]]:
    every = expand(text)
    return frozenset(every), [re.compile(fnmatch.translate(each)) for each in every if _is_pattern(each)]


def _is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def same_host(one: str, other: str) -> bool:
    """Whether two names are of one host. Schedulers differ in whether they keep the domain."""
    one, other = one.lower(), other.lower()
    return one == other or one.startswith(f"{other}.") or other.startswith(f"{one}.")


def natural(name: str) -> list[str]:
    """A sort key that puts gpu-9 before gpu-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
