"""What a checkout adds: its profiles folder, its report folder, and the lab as the default site."""

import os
from pathlib import Path

import pytest

from seatrial.fixtures.plugin import CHECKOUT, Checkout

ROOT = Path(__file__).resolve().parent


def pytest_configure(config: pytest.Config) -> None:
    if config.inipath == Path(os.devnull):  # `seatrial run`, which behaves the same in any folder
        return
    # pytest looks for pyproject.toml beside any argument that is a path, so `--site /etc/x.yaml` hides ours from it.
    config.option.importmode = "importlib"
    paths = [(config.invocation_params.dir / argument.partition("::")[0]).resolve() for argument in config.args]
    if paths == [ROOT]:
        config.args = [str(ROOT / "suites")]
    config.stash[CHECKOUT] = Checkout.at(ROOT, paths)
