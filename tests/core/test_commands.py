import json
import sys

import pytest
import yaml

from seatrial import cli
from seatrial.profile import load_profile


def test_doctor_gives_a_remedy_for_each_finding(project):
    assert project.seatrial("doctor", "--site", "toy.yaml") == 0
    assert "Remedy: Oil it." in project.output
    (project.world / "down").touch()
    assert project.seatrial("doctor", "--site", "toy.yaml") == 1
    assert "the toy is down\n          Remedy: Wind it up." in project.output


def test_plan_lists_creations_gpus_and_images_without_contact(project):
    project.checks("""
        @pytest.mark.gpu(needs=3)
        @pytest.mark.creates("2 files")
        def test_a(): "It works."
        @pytest.mark.disruptive
        def test_b(): pass
    """)
    assert project.seatrial("plan", "--site", "toy.yaml", "--json", "test_site.py") == 0
    plan = json.loads(project.output)
    assert plan["checks"][-1] == {
        "id": "test_site.py::test_a",
        "system": "queue",
        "proves": "It works.",
        "creates": ["2 files"],
        "gpus": 3,
    }
    assert (plan["peak_gpus"], plan["images"]) == (3, ["toy:1"])
    assert list(plan["not_applicable"]) == ["test_site.py::test_b"]
    assert not (project.world / "preflights").exists()


def test_checks_of_one_name_from_files_outside_the_folder_are_all_recorded(project):
    ids = [f"{system}/test_fleet.py::test_every_gpu_is_there" for system in ("lsf", "slurm")]
    assert project.seatrial("run", "--site", "toy.yaml", *ids) == 2
    assert [check["id"] for check in project.verdict["checks"]][-2:] == ids


def test_init_writes_a_commented_profile_and_never_overwrites(project):
    (project.folder / "token").write_text("planted-token")
    arguments = ["init", "staging", "--queue", "http://toy.invalid", "--queue-token-file", "token"]
    assert project.seatrial(*arguments, "--set", "gpu_budget=2") == 0
    path = project.folder / "profiles/staging.yaml"
    assert load_profile(path).queue.read_token() == "planted-token"
    assert yaml.safe_load(path.read_text())["gpu_budget"] == 2
    assert "# The most GPUs" in path.read_text()
    assert project.seatrial(*arguments) == 4
    assert load_profile(path).gpu_budget == 2


def test_init_writes_neither_a_secret_nor_a_profile_for_a_dead_system(project):
    assert project.seatrial("init", "--queue", "http://toy.invalid", "--set", "queue.token=planted-token") == 4
    (project.world / "down").touch()
    assert project.seatrial("init", "--queue", "http://toy.invalid") == 1
    assert not (project.folder / "profiles").exists()


@pytest.mark.parametrize(
    "arguments", [[], ["nonsense"], ["run"], ["doctor", "--site", "toy.yaml", "-x"], ["lab", "break", "nothing"]]
)
def test_a_bad_command_line_exits_4(capsys, arguments):
    with pytest.raises(SystemExit, match=r"^4$"):
        sys.exit(cli.main(arguments))
    assert "Traceback" not in "".join(capsys.readouterr())


def test_in_ci_a_checkout_does_not_assume_the_lab(project, pytestconfig):
    project.env["CI"] = "true"
    project.folder = pytestconfig.rootpath
    assert project.finish(project.spawn("-m", "pytest")) == 4
    assert "no site is given" in project.output
