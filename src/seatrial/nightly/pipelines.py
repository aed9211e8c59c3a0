"""Jobs for GitHub Actions and GitLab CI: the templates of ci/, fitted to a profile in this repository."""

import sys
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from seatrial import shipped
from seatrial.errors import BadInput
from seatrial.nightly import wheel
from seatrial.nightly.job import Job, Output, Variable, as_yaml, refuse_secrets, shell, variables_of
from seatrial.nightly.packing import Packing, SecretFile, from_here, path_within
from seatrial.profile.document import read_document
from seatrial.profile.written import at, dotted

_SECRETS = PurePosixPath(".seatrial-secrets")
_REPORTS = "reports/out"  # where the templates look for them
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_TO_FINISH = 20  # minutes after the run, for clean-up and uploads
_LONGEST_STEP = 360  # minutes, on GitHub


@dataclass
class _Pipeline:
    """What both have in common. `install`, `run` and `clean` are arguments; `files` are by their variables' names."""

    output: Output
    install: str
    run: str
    clean: str
    variables: list[Variable]
    files: dict[str, SecretFile]

    def write_files(self, content: str) -> list[str]:
        """Shell lines. `content` is the shell's word for what a file holds, with `{}` for its variable."""
        return [
            f'(umask 077; mkdir -p {_SECRETS}; : "${{{name}:?is not set}}"; '
            f"printf '%s\\n' {content.format(name)} > {file.path})"
            for name, file in self.files.items()
        ]

    def describe_files(self) -> list[str]:
        return [f"{name}: {f.what}" + (f", here {f.source}" if f.source else "") for name, f in self.files.items()]


def github(job: Job) -> Output:
    pipeline = _prepare(job, given_by_runner=("GITHUB_", "RUNNER_"))
    workflow = yaml.safe_load(shipped.text("ci/github-actions.yml").replace("\non:", '\n"on":'))
    site = _with_text(workflow["jobs"]["site"], "${{ matrix.site }}", job.name)
    del site["strategy"], site["env"], workflow["env"]["RAY"]
    workflow |= {"name": f"seatrial on {job.name}", "jobs": {"site": site}}
    workflow["on"]["schedule"] = [{"cron": job.schedule}]
    workflow["concurrency"]["group"] = job.title
    workflow["env"]["PYTHON_VERSION"] = _PYTHON
    site["timeout-minutes"] = job.minutes + _TO_FINISH

    steps = {step.get("name"): step for step in site["steps"]}
    steps["Install"]["run"] = steps["Install"]["run"].replace('. "$RAY"', pipeline.install)
    steps["Run"] |= {"run": f"exec seatrial nightly run {pipeline.run}", "timeout-minutes": job.minutes}
    if job.minutes > _LONGEST_STEP:
        del steps["Run"]["timeout-minutes"]
    steps["Clean up"]["run"] = f"seatrial clean {pipeline.clean}"
    for step in (steps["Run"], steps["Clean up"]):
        del step["env"]
        if "$" in step["run"]:
            step["run"] = f"# shellcheck disable=SC2016\n{step['run']}\n"  # it is the profile's to expand
        step |= _secrets([variable.name for variable in pipeline.variables])
    writing = steps["Write the kubeconfig"]
    if pipeline.files:
        writing |= {"name": "Write the secret files", "run": "\n".join(pipeline.write_files('"${}"')) + "\n"}
        writing |= _secrets(list(pipeline.files))
        site["steps"].append({"name": "Remove the secret files", "if": "always()", "run": f"rm -rf {_SECRETS}"})
    else:
        site["steps"].remove(writing)

    output, path = pipeline.output, Path(f".github/workflows/{job.title}.yml")
    output.warnings.append("the job needs a self-hosted Linux runner that reaches the clusters.")
    if needed := [*map(str, pipeline.variables), *pipeline.describe_files()]:
        output.steps.append("\n".join([f"Set these secrets, in the repository's environment {job.name}:", *needed]))
    output.steps += [
        f"Commit these files, the profile and what it names, on the default branch. It runs at {job.at:%H:%M} UTC.",
        f"Try one night now. The reports are the run's artifact:\ngh workflow run {path.name}",
    ]
    return output.with_header(path, as_yaml(workflow))


def gitlab(job: Job) -> Output:
    pipeline = _prepare(job, given_by_runner=("CI_", "GITLAB_"))
    template = _with_text(yaml.safe_load(shipped.text("ci/gitlab-ci.yml")), "$SITE", job.name)
    site = template[".seatrial"] | {"image": f"python:{_PYTHON}-bookworm", "timeout": f"{job.minutes + _TO_FINISH}m"}
    site["rules"] = [{"if": f'$SEATRIAL_JOB == "{job.name}"'}]  # or else every schedule would start every job
    site["variables"]["RUNNER_SCRIPT_TIMEOUT"] = f"{job.minutes}m"
    install = [line.replace('. "$RAY"', pipeline.install) for line in template["site"]["before_script"]]
    site["before_script"] = [*install, *pipeline.write_files('"$(cat "${}")"')]
    site["script"] = [f".venv/bin/seatrial nightly run {pipeline.run}"]
    removal = f"trap 'rm -rf {_SECRETS}' EXIT; " if pipeline.files else ""
    site["after_script"] = [f"({removal}.venv/bin/seatrial clean {pipeline.clean})"]

    output, path = pipeline.output, job.folder / "gitlab-ci.yml"
    if pipeline.variables:
        output.steps.append("\n".join(["Set these CI/CD variables, masked:", *map(str, pipeline.variables)]))
    if pipeline.files:
        output.steps.append("\n".join(["Set these CI/CD variables, of type File:", *pipeline.describe_files()]))
    include = as_yaml({"include": [{"local": str(path_within(path, Path.cwd()))}]}, one_line=True).strip()[1:-1]
    output.steps += [
        f"Add this to .gitlab-ci.yml, and commit it with these files, the profile and what it names:\n{include}",
        f"Add a pipeline schedule with the pattern `{job.schedule}` and the variable SEATRIAL_JOB={job.name}. "
        "Run it once. The reports are its artifacts.",
    ]
    output.warnings.append("the runner must reach the clusters. Add `tags` to the job if only some runners do.")
    output.warnings.append("the job is in the stage `test`. Change that if your `stages` has no such stage.")
    return output.with_header(path, as_yaml({job.title: site}))


def _prepare(job: Job, given_by_runner: tuple[str, ...]) -> _Pipeline:
    """The job reads the repository's profile, so that it follows each commit. `--set` moves the files."""
    profile, root = job.profile, Path.cwd()
    assert profile
    if not (root / ".git").exists() and (top := next((up for up in root.parents if (up / ".git").exists()), None)):
        raise BadInput("a pipeline's paths start at the top of the repository", hint=f"Run this in {top}.")
    folder, site = _in_repository(job.folder), _in_repository(profile.files[0])
    for file in profile.files:
        _in_repository(file)
        document = read_document(file)
        refuse_secrets(document, f"the repository, in {file}")
        if (document.get("extends") or "").startswith(("/", "~")):
            raise BadInput(f"{file}: extends is a path on this machine", hint="Give it from that file's folder.")
    packing = Packing(profile, PurePosixPath(folder, "files"), _SECRETS, root)
    packing.pack_profile()
    data, settings = packing.data, list(job.settings)
    for key in dict.fromkeys(_up_to_a_list(key) for key in packing.changes):
        settings.append(f"{dotted(key)}={as_yaml([at(data, key)], one_line=True).strip()[1:-1]}")
    choice = [f"--set={setting}" for setting in settings]
    packages, warnings = wheel.others(job)
    files: dict[Path, str | bytes] = {Path(path): content for path, content in packing.copies.items()}
    prefix = job.title.upper().replace("-", "_")
    return _Pipeline(
        Output(
            {job.folder / wheel.NAME: wheel.content(), **files}, list(dict.fromkeys(packing.warnings + warnings)), []
        ),
        install=shell(f"./{folder / wheel.NAME}", *packages),
        run=shell(f"./{site}", f"--report-dir={_REPORTS}", *choice, *map(from_here, job.arguments)),
        clean=shell(f"--site=./{site}", *choice),
        variables=[each for each in variables_of(data, profile.files) if not each.name.startswith(given_by_runner)],
        files={f"{prefix}_{name.upper().replace('-', '_')}": file for name, file in packing.secrets.items()},
    )


def _in_repository(path: Path) -> Path:
    if not (inside := path_within(path, Path.cwd())):
        raise BadInput(
            f"{path} is outside this folder, and a pipeline has only its repository",
            hint="Move it into the repository, and run `seatrial nightly` at the repository's top.",
        )
    return inside


def _up_to_a_list(key: tuple[str | int, ...]) -> tuple[str | int, ...]:
    """`--set` replaces a list whole."""
    return next((key[:place] for place, part in enumerate(key) if isinstance(part, int)), key)


def _secrets(names: list[str]) -> dict[str, Any]:
    return {"env": {name: f"${{{{ secrets.{name} }}}}" for name in names}} if names else {}


def _with_text(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _with_text(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_text(item, old, new) for item in value]
    return value.replace(old, new) if isinstance(value, str) else value
