"""Maps the top-level folders into the one import name, `seatrial`."""

from setuptools import find_namespace_packages, setup

FOLDERS = {"seatrial": "src/seatrial"} | {
    f"seatrial.{name}": name for name in ("suites", "fixtures", "scenarios", "reports")
}
DATA = {f"seatrial.{name}": name for name in ("ci", "deploy", "examples")}  # see seatrial/shipped.py
SKIPPED = ["*__pycache__*", "out", "out.*"]

setup(
    package_dir=FOLDERS | DATA,
    packages=[
        name
        for package, folder in FOLDERS.items()
        for name in [package, *(f"{package}.{child}" for child in find_namespace_packages(folder, exclude=SKIPPED))]
    ]
    + list(DATA),
    package_data={"": ["*"], "seatrial.examples": ["site-checks/*.py"]},
    exclude_package_data={"": ["*.pyc", "__pycache__/*"]},
)
