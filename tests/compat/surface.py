"""What the installed seatrial offers to the code, profiles and command lines of its users.

`python surface.py` prints it, an entry a line. `python surface.py FILE` prints what it has lost of the entries in FILE.
"""

import argparse
import ast
import contextlib
import functools
import importlib
import inspect
import io
import os
import pkgutil
import re
import sys
import typing
from pathlib import Path

import pydantic
import pytest

import seatrial

NOT_PUBLIC = ("seatrial.lab", "seatrial.suites", "seatrial.scenarios")
FOLDERS = ("seatrial.fixtures", "seatrial.reports")  # outside the package's own folder in a checkout


def is_public(name):
    return not name.startswith("_")


def modules():
    names = {module.name for module in pkgutil.iter_modules(seatrial.__path__, "seatrial.")} | set(FOLDERS)
    waiting = sorted(name for name in names - set(NOT_PUBLIC))
    yield seatrial
    for name in waiting:
        if is_public(name.rpartition(".")[2]):
            yield (module := importlib.import_module(name))
            waiting += [child.name for child in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}.")]


@functools.cache
def syntax(module):
    return ast.parse(inspect.getsource(sys.modules[module]))


def members(cls):
    """Methods, properties, fields, class attributes and what methods set on `self`; inherited ones too."""
    found = set()
    for base in (base for base in cls.__mro__ if base.__module__.partition(".")[0] == "seatrial"):
        found |= {*vars(base), *inspect.get_annotations(base)}
        for node in syntax(base.__module__).body:
            if isinstance(node, ast.ClassDef) and node.name == base.__name__:
                stores = (n for n in ast.walk(node) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
                found |= {n.attr for n in stores if isinstance(n.value, ast.Name) and n.value.id == "self"}
    return found | set(getattr(cls, "model_fields", ()))


def parameters(thing):
    """As in `(a, b=, *, c=, **more)`, where `=` stands for a default. Empty for what is not a function or class."""
    if not callable(thing) or type(thing).__module__.startswith("_pytest"):
        return ""
    try:
        signature = inspect.signature(thing)
    except ValueError:
        return ""
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
        for p in signature.parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "")


def python_entries():
    for module in modules():
        yield f"module {module.__name__}"
        kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
        defined = {node.name for node in syntax(module.__name__).body if isinstance(node, kinds)}
        for name in filter(is_public, defined | set(getattr(module, "__all__", ()))):
            thing = getattr(module, name)
            yield f"python {module.__name__}:{name}{parameters(thing)}"
            if name in defined and inspect.isclass(thing):
                for member in filter(is_public, members(thing) - {"model_config", "model_post_init"}):
                    yield f"python {module.__name__}:{name}.{member}{parameters(getattr(thing, member, None))}"
                if inspect.isabstract(thing):
                    yield f"abstract {module.__name__}:{name} {' '.join(sorted(thing.__abstractmethods__))}"


def profile_entries(annotation, path=""):
    if inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        for name, field in annotation.model_fields.items():
            yield f"profile {path}{name}"
            yield from profile_entries(field.annotation, f"{path}{name}.")
    for inner in typing.get_args(annotation):
        yield from profile_entries(inner, path)


def command_entries(parser, command):
    yield f"command {command}"
    for action in parser._actions:
        yield from (f"command {command} {flag}" for flag in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from command_entries(inner, f"{command} {name}")


def pytest_says(*arguments, plugins=()):
    alone = [
        "-c",
        os.devnull,
        "--noconftest",
        f"--rootdir={Path(__file__).parent}",
        "-p",
        "no:cacheprovider",
        "--site=lab",
    ]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = pytest.main([*alone, *arguments], plugins=list(plugins))
    assert status == 0, output.getvalue()
    return output.getvalue()


def pytest_entries():
    """Check ids, flags, fixtures and markers, as pytest sees them."""
    from seatrial.fixtures import plugin
    from seatrial.fixtures.selection import SUITES, check_id

    found = []

    class Looker:
        def pytest_collection_finish(self, session):
            found.extend(f"check {check_id(item)}" for item in session.items)
            options = session.config._parser.getgroup("seatrial").options
            found.extend(f"pytest {flag}" for option in options for flag in option.names())
            markers = set(session.config.getini("markers")) & set(plugin.MARKERS)
            found.extend("marker " + re.split(r"\W", line)[0] for line in markers)

    listing = pytest_says("--fixtures", str(SUITES), plugins=[Looker()])
    return found + [f"fixture {name}" for name in re.findall(r"^(\w+) .*-- .*\bfixtures/", listing, re.MULTILINE)]


def other_entries():
    from seatrial import cli
    from seatrial.profile import Profile

    yield from pytest_entries()
    yield from profile_entries(Profile)
    for name in cli.COMMANDS:
        importlib.import_module(f"seatrial.cli.{name}").configure(parser := argparse.ArgumentParser())
        yield from command_entries(parser, f"seatrial {name}")


def broken_calls(old, new):
    """Why a call that fitted the parameters `old` may not fit `new`, or an empty string."""
    if not new:
        return "it can no longer be called"
    was, now = (inspect.signature(eval(f"lambda {text[1:-1].replace('=', '=0')}: 0")).parameters for text in (old, new))
    for place, p in enumerate(was.values()):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            q = next((q for q in now.values() if q.kind == p.kind), None)
        else:
            q = now.get(p.name)
        if q is None:
            return f"{p.name} is gone"
        if q.kind not in (p.kind, p.POSITIONAL_OR_KEYWORD):
            return f"{p.name} is now {q.kind.description}"
        if p.kind <= p.VAR_POSITIONAL and list(now).index(q.name) != place:
            return f"{p.name} has changed its place"
        if p.default is not p.empty and q.default is q.empty:
            return f"{p.name} is now required"
    for q in now.values():
        if q.name not in was and q.default is q.empty and q.kind not in (q.VAR_POSITIONAL, q.VAR_KEYWORD):
            return f"{q.name} is new and required"
    return ""


def why_lost(entry, others):
    kind, _, rest = entry.partition(" ")
    if kind == "module":
        importlib.import_module(rest)
        return ""
    if kind not in ("python", "abstract"):
        return "" if entry in others else "it is gone"
    path = rest.partition("(")[0].partition(" ")[0]
    module, _, name = path.partition(":")
    name, _, member = name.partition(".")
    thing = getattr(importlib.import_module(module), name)
    if kind == "abstract":
        added = thing.__abstractmethods__ - set(rest.split())
        return f"{', '.join(sorted(added))} is newly abstract" if added else ""
    if member:
        if not hasattr(thing, member) and member not in members(thing):
            return "it is gone"
        thing = getattr(thing, member, None)
    if old := rest.removeprefix(path):
        return broken_calls(old, parameters(thing))
    return "it is now a method" if member and inspect.isfunction(thing) else ""


def losses(entries):
    others = set(other_entries())
    for entry in entries:
        try:
            why = why_lost(entry, others)
        except (ImportError, AttributeError) as error:
            why = str(error)
        if why:
            yield f"{entry}: {why}"


if __name__ == "__main__":
    if sys.argv[1:]:
        lines = list(losses(line for file in sys.argv[1:] for line in Path(file).read_text().splitlines()))
    else:
        lines = sorted({*other_entries(), *python_entries()})
    sys.stdout.writelines(f"{line}\n" for line in lines)
