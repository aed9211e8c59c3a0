"""Each message that docs/troubleshooting.md quotes is one that the source can print."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
VARIES = "…"


def texts_in(file):
    """Each string of a module that is not a docstring, with `…` for what is filled in."""
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else VARIES for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield node.value


def test_each_quoted_message_is_in_the_source():
    files = [file for folder in ("src", "fixtures", "reports", "suites") for file in (ROOT / folder).rglob("*.py")]
    source = "\n".join(text for file in files if "lab" not in file.relative_to(ROOT).parts for text in texts_in(file))
    page = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    quoted = [text for cell in re.findall(r"^\| (`.*?`) \|", page, re.MULTILINE) for text in cell.split("`")[1::2]]

    assert len(quoted) > 80
    gone = [text for text in quoted if text.strip(f"{VARIES} ") not in source]
    assert not gone, "docs/troubleshooting.md quotes messages that the source does not have:\n" + "\n".join(gone)
