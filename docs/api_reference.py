"""The declared API as a page, and as the stub that type checkers read. Both come from its table and its docstrings."""

import ast
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator

import seatrial

API: dict[str, dict[str, str]] = vars(seatrial)["_API"]
INTRODUCTION = """\
Everything that a [site's own check](writing-checks.md) or a [plugin](plugins.md) needs, as `from seatrial import NAME`.
Import paths of earlier releases keep working. The package is typed."""

# These serve the runner too. Only the members named here are meant for checks and plugins.
ONLY = {
    "evidence": "step note attach measure sample moment node retry caveat count_call on_failure",
    "waiting": "wait holds retrying side_by_side TimedOut",
    "Launcher": "run nodes gpu_nodes free_gpus start close",
    "Ledger": "record strike",
    "Profile": "systems section",
    "Run": "name labels stop once",
    "Systems": "preflight",
}
# Their verbs are inherited. Their own methods are the whole scenarios of release 0.1.0.
ONLY_INHERITED = ("Queue", "Ray")


def stub() -> str:
    homes = {name: module for names in API.values() for name, module in names.items()}
    lines = [f"from {module} import {name}" for name, module in sorted(homes.items(), key=lambda row: row[::-1])]
    listed = "".join(f'    "{name}",\n' for name in sorted(homes))
    head = "# Made from __init__.py by `make docs`.\n"
    return head + "\n".join(lines) + f"\n\n__version__: str\n__all__ = [\n{listed}]\n"


def page() -> Iterator[str]:
    yield f"# API\n\n{INTRODUCTION}\n\n| For | Names |\n|---|---|"
    for heading, names in API.items():
        yield f"| {heading} | " + ", ".join(f"[`{name}`](#{name.lower()})" for name in names) + " |"
    for heading, names in API.items():
        yield f"\n## {heading}"
        for name, module in names.items():
            yield f"\n### {name}\n"
            yield "\n\n".join(filter(None, _entry(name, module)))


def _entry(name: str, module: str) -> Iterator[str]:
    thing = getattr(seatrial, name)
    if inspect.ismodule(thing):
        yield _markdown(thing.__doc__)
        members = _definitions(_body(thing.__name__))
    elif inspect.isclass(thing):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("seatrial.")]
        declared = [base for base in ours[1:] if base.__name__ in seatrial.__all__]
        yield "".join(f"A kind of [`{base.__name__}`](#{base.__name__.lower()})." for base in declared[:1])
        yield _markdown(thing.__doc__)
        bodies = [_class(base).body for base in reversed(ours[name in ONLY_INHERITED :]) if base not in declared]
        fields = [ast.unparse(node) for body in bodies for node in body if _is_field(node)]
        if fields and name not in ONLY:
            yield "Fields: " + ", ".join(f"`{field}`" for field in fields) + "."
        members = _definitions([node for body in bodies for node in body])
    elif inspect.isfunction(thing):
        members = {name: _definitions(_body(module))[name]}
    else:
        yield _markdown(_docstring_after(_body(module), name))
        members = {}
    for member, node in members.items():
        if member in ONLY.get(name, member).split() and (text := ast.get_docstring(node)):
            yield f"- {_heading(node)}<br>\n{textwrap.indent(_markdown(text), '  ')}"


@functools.cache
def _body(module: str) -> list[ast.stmt]:
    return ast.parse(inspect.getsource(sys.modules[module])).body


def _class(cls: type) -> ast.ClassDef:
    return next(n for n in _body(cls.__module__) if isinstance(n, ast.ClassDef) and n.name == cls.__name__)


def _definitions(body: list[ast.stmt]) -> dict[str, ast.FunctionDef | ast.ClassDef]:
    return {n.name: n for n in body if isinstance(n, ast.FunctionDef | ast.ClassDef) and not n.name.startswith("_")}


def _is_field(node: ast.stmt) -> bool:
    return isinstance(node, ast.AnnAssign) and not ast.unparse(node).startswith("_")


def _docstring_after(body: list[ast.stmt], name: str) -> str:
    place = next(i for i, node in enumerate(body) if ast.unparse(node).startswith(f"{name} = "))
    after = body[place + 1]
    return str(ast.literal_eval(after.value)) if isinstance(after, ast.Expr) else ""


def _heading(node: ast.FunctionDef | ast.ClassDef) -> str:
    if isinstance(node, ast.ClassDef):
        return f"**`{node.name}`**"
    decorators = " ".join(map(ast.unparse, node.decorator_list))
    returns = ast.unparse(node.returns).strip("'") if node.returns else "None"
    parameters = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args))
    signature = f"{node.name}: {returns}" if "property" in decorators else f"{node.name}({parameters}) -> {returns}"
    return f"**`{signature}`**" + " (abstract)" * ("abstractmethod" in decorators)


def _markdown(docstring: str | None) -> str:
    """Google's style of docstring: an example becomes code, and any other section a list."""

    def section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip("\n")
        if title.startswith("Example"):
            return f"```python\n{body}\n```\n"
        rows = [" ".join(row.split()) for row in re.split(r"\n(?=\S)", body)]
        return f"{title}:\n\n" + "".join("- " + re.sub(r"^([*\w.]+):", r"`\1`:", row) + "\n" for row in rows)

    text = inspect.cleandoc(docstring or "") + "\n"
    return re.sub(r"^([A-Z]\w+):\n((?:\n*    .*\n)+)", section, text, flags=re.MULTILINE).strip()
