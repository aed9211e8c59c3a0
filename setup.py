"""Maps the top-level folders into the one import name, `seatrial`."""

from setuptools import find_namespace_packages, setup

FOLDERS = {"seatrial": "src/seatrial"} | {
    f"seatrial.{name}": name for name in ("suites", "fixtures", "scenarios", "reports")
}
SKIPPED = ["*__pycache__*", "out", "out.*"]

setup(
    package_dir=FOLDERS,
    packages=[
        name
        for package, folder in FOLDERS.items()
        for name in [package, *(f"{package}.{child}" for child in find_namespace_packages(folder, exclude=SKIPPED))]
    ],
    package_data={"": ["*"]},
    exclude_package_data={"": ["*.pyc"]},
)
