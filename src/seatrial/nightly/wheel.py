"""What a job on another machine installs.

It gets a wheel of the seatrial that is installed here, so it runs this very release, and asks no index for that name.
"""

import base64
import hashlib
import io
import re
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import seatrial
from seatrial import registry, shipped
from seatrial.nightly.job import Job

NAME = f"seatrial-{seatrial.__version__}-py3-none-any.whl"

_INFO = f"seatrial-{seatrial.__version__}.dist-info"
_BESIDE = ("suites", "fixtures", "scenarios", "reports", *shipped.FOLDERS)  # the package's own folder, in a checkout


def content() -> bytes:
    """The same bytes each time."""
    package, installed = Path(seatrial.__file__).parent, metadata.distribution("seatrial")
    files = {}
    for root, folder in ((package, package), *((shipped.ROOT, shipped.ROOT / name) for name in _BESIDE)):
        for file in sorted(folder.rglob("*")):
            path = file.relative_to(root)
            if file.is_file() and "__pycache__" not in path.parts and not path.is_relative_to("reports/out"):
                files[f"seatrial/{path.as_posix()}"] = file.read_bytes()
    texts = {
        "METADATA": _metadata(installed),
        "entry_points.txt": installed.read_text("entry_points.txt"),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: seatrial\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files |= {f"{_INFO}/{name}": (text or "").encode() for name, text in texts.items()}
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{_INFO}/RECORD"] = "".join([*record, f"{_INFO}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def others(job: Job) -> tuple[list[str], list[str]]:
    """What pip installs beside the wheel, and warnings about that."""
    assert job.profile
    packages, warnings = list(job.packages), []
    if job.profile.declares("ray") and job.profile.data["ray"].get("client"):
        if not any(package.lower().startswith("ray") for package in packages):
            packages += [f"ray[client]=={ray.version}" for ray in metadata.distributions(name="ray")][:1] or [
                "ray[client]"
            ]
        warnings.append(
            "ray.client needs the cluster's versions of Python and Ray. The job takes those of this seatrial; "
            "--install 'ray[client]==VERSION' gives another Ray."
        )
    if not job.packages:
        added = [point.name for point in registry.entry_points() if job.profile.declares(point.name)]
        warnings += [f"another package adds the system {name}. Give that package with --install." for name in added]
    return packages, warnings


def _metadata(installed: metadata.Distribution) -> str:
    """What pip noted of a checkout is as old as its installation, so there the dependencies are read anew."""
    text = installed.read_text("METADATA") or installed.read_text("PKG-INFO") or ""
    if not (shipped.ROOT / "pyproject.toml").exists():
        return text
    needed = tomllib.loads(shipped.text("pyproject.toml"))["project"]["dependencies"]
    first, rest = re.sub(r"(?m)^Requires-Dist: [^;\n]*\n", "", text).split("\n", 1)
    return "\n".join([first, *(f"Requires-Dist: {each}" for each in needed), rest])


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
