"""The declared API: what `seatrial.__all__` lists."""

import inspect
import json
import re
import subprocess
import sys

import pytest

import seatrial
from seatrial._moved import MOVED

IMPORT = re.compile(r"^\s*(?:from (seatrial\b[\w.]*) import (\([^)]*\)|.*)|import (seatrial\.\S+))", re.MULTILINE)


def test_every_name_is_there_and_explained_and_is_taken_from_where_it_lives_now():
    assert set(seatrial.__all__) <= set(dir(seatrial))
    for name, module in seatrial._HOMES.items():
        assert not {module, f"{module}:{name}"} & set(MOVED), name
        assert inspect.getdoc(getattr(seatrial, name)), name
    with pytest.raises(ImportError, match="cannot import name 'Nothing'"):
        from seatrial import Nothing  # noqa: F401


def loaded_by(program):
    listing = "import json, sys; print(); print(json.dumps(list(sys.modules)))"
    output = subprocess.check_output([sys.executable, "-c", f"{program}\n{listing}"], text=True)
    return set(json.loads(output.splitlines()[-1]))


def test_a_name_loads_only_what_it_needs():
    ours = {name for name in loaded_by("from seatrial import Blocked") if name.startswith("seatrial")}
    assert ours == {"seatrial", "seatrial._moved", "seatrial.errors"}


def test_help_loads_no_library_and_no_plugin():
    loaded = loaded_by(
        "import contextlib, seatrial.cli\nwith contextlib.suppress(SystemExit): seatrial.cli.main(['-h'])"
    )
    assert not loaded & {"pydantic", "pytest", "yaml", "seatrial.registry"}


def test_the_examples_and_the_manual_use_nothing_else(pytestconfig):
    root = pytestconfig.rootpath
    used = set()
    for file in [root / "README.md", *root.glob("docs/*.md"), *root.glob("examples/**/*.py")]:
        text = file.read_text("utf-8")
        for module, names, whole in IMPORT.findall(text):
            assert (module, whole) == ("seatrial", ""), f"{file.name} imports {module or whole}"
            used |= set(re.findall(r"\w+", names.partition("#")[0]))
        if file.suffix == ".py":
            used |= set(re.findall(r"\bseatrial\.(\w+)", text))
    assert "Slurm" in used
    assert used <= set(seatrial.__all__)
