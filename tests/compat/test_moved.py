import pkgutil
import subprocess
import sys

from seatrial._moved import MOVED

ROWS = {
    "seatrial.old_naming": "seatrial.naming",
    "seatrial.old_naming:OldStamp": "seatrial.naming:Stamp",
    "seatrial.gone.deep.words:old_plural": "seatrial.text:plural",
    "seatrial.gone.deep.files": "seatrial.files",
    "seatrial.profile.fields:OldThing": "seatrial.ledger:Thing",
    "seatrial.reports.folder:old_read": "seatrial.naming:read_name",
}
USES = """
import pickle, pytest

def test_old_paths():
    import seatrial
    assert seatrial.gone.deep.words.old_plural
    import seatrial.old_naming, seatrial.gone.deep.files, seatrial.reports.folder
    from seatrial import files, ledger, naming, text
    from seatrial.gone.deep.words import old_plural
    from seatrial.old_naming import OldStamp, make_name
    from seatrial.profile.fields import OldThing

    assert seatrial.old_naming is naming and naming.__spec__.name == "seatrial.naming"
    assert seatrial.gone.deep.files is files
    assert (OldStamp, make_name) == (naming.Stamp, naming.make_name)
    assert (old_plural, OldThing) == (text.plural, ledger.Thing)
    assert seatrial.reports.folder.old_read is naming.read_name
    assert pickle.loads(b"cseatrial.old_naming\\nOldStamp\\n.") is naming.Stamp
    with pytest.raises(AttributeError, match="'seatrial.profile.fields' has no attribute 'Never'"):
        seatrial.profile.fields.Never
    with pytest.raises(ModuleNotFoundError):
        import seatrial.gone.never
"""


def test_every_row_leads_to_the_same_object():
    for old, new in MOVED.items():
        assert pkgutil.resolve_name(old) is pkgutil.resolve_name(new), old


def test_each_kind_of_row_works_lazily_and_under_pytests_import_hook(tmp_path):
    (tmp_path / "test_uses.py").write_text(USES)
    program = f"""
import sys, seatrial._moved
assert sorted(name for name in sys.modules if name.startswith("seatrial")) == ["seatrial", "seatrial._moved"]
seatrial._moved.MOVED.update({ROWS})
import pytest
class Rewriter:
    def pytest_configure(self):
        pytest.register_assert_rewrite("seatrial")
sys.exit(pytest.main(["test_uses.py"], plugins=[Rewriter()]))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
