"""A Kubernetes CronJob: ci/cronjob.yaml and ci/Dockerfile fitted to a profile, with the RBAC of deploy/."""

import base64
import copy
import re
import sys
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from seatrial import shipped
from seatrial.errors import BadInput
from seatrial.nightly import wheel
from seatrial.nightly.job import Job, Output, as_yaml, require_printable, shell, variables_of
from seatrial.nightly.packing import Packing, from_here, hosts_of
from seatrial.profile.document import Text
from seatrial.profile.loading import escaped
from seatrial.profile.written import Written, dotted, leaves, spells_a_secret

Json = dict[str, Any]

_DEPLOYED = "seatrial"  # the namespace in deploy/, and the start of each name there
_WORKING_FOLDER = "/sites"
_OWN = PurePosixPath(".job")
_LARGEST = 1_000_000  # bytes in a ConfigMap


def kubernetes(job: Job, image: str, *, other_cluster: bool) -> Output:
    """With `other_cluster` the job runs outside the cluster that it tests, so it keeps the profile's kubeconfig."""
    profile = job.profile
    assert profile
    in_cluster = profile.declares("kubernetes") and not other_cluster
    _refuse_what_no_pod_can_do(profile, in_cluster)
    own_namespace = profile.value("kubernetes", "namespace") if in_cluster else None
    namespace = str(own_namespace or _DEPLOYED)

    packing = Packing(profile, _OWN / "files", _OWN / "secrets")
    if in_cluster:
        signing_in = {"kubeconfig": None, "context": None, "in_cluster": True, "namespace": namespace}
        packing.changes |= {("kubernetes", key): value for key, value in signing_in.items()}
    packing.pack_profile()
    arguments = [from_here(word) for word in job.arguments]
    checks = [path for word in arguments if word and (path := Path(word.partition("::")[0])).exists()]
    for path in checks:
        packing.pack_checks(path)
    data = _without_secrets(packing)
    site = f"{job.name}.yaml"
    packing.copies[site] = as_yaml(data).encode()

    volume, cron_job = yaml.safe_load_all(shipped.text("ci/cronjob.yaml"))
    volume["metadata"] = {"name": f"{job.title}-reports", "namespace": namespace}
    cron_job["metadata"] = {"name": job.title, "namespace": namespace}
    cron_job["spec"] |= {"schedule": job.schedule, "timeZone": "Etc/UTC"}
    each_night = cron_job["spec"]["jobTemplate"]["spec"]
    each_night["activeDeadlineSeconds"] = job.minutes * 60
    pod = each_night["template"]["spec"]
    config_map = _mount_files(job, packing, pod, namespace)
    _fit_container(job, pod["containers"][0], image, f"{_WORKING_FOLDER}/{site}", arguments)
    if in_cluster:
        pod |= {"serviceAccountName": job.title, "automountServiceAccountToken": True}
        if names := profile.value("kubernetes", "pull_secrets"):
            pod["imagePullSecrets"] = [{"name": str(name)} for name in names]
    deployed = _rbac(job, profile, namespace)
    objects = [item for item in deployed if (not own_namespace if item["kind"] == "Namespace" else in_cluster)]

    packages, warnings = wheel.others(job)
    output = Output({}, list(dict.fromkeys([*packing.warnings, *warnings])), [])
    output.files = {
        job.folder / "reports-pod.yaml": as_yaml(_reports_pod(job, pod, namespace)),
        job.folder / "Dockerfile": _dockerfile(packages),
        job.folder / "Dockerfile.dockerignore": "*\n!*.whl\n",
        job.folder / wheel.NAME: wheel.content(),
    }
    output.warnings.append(
        "the job holds a copy of the profile. After you change the profile, write and apply it again."
    )
    if checks:
        output.warnings.append("of your own checks, the job has the .py and .sh files and no others.")
    output.steps = _steps(job, packing, data, image, namespace, in_cluster)
    return output.with_header(job.folder / "cronjob.yaml", as_yaml(*objects, config_map, volume, cron_job))


def _refuse_what_no_pod_can_do(profile: Written, in_cluster: bool) -> None:
    for host in hosts_of(profile):
        if host.scheme == "local":
            raise BadInput(
                f"{dotted(host.key)} is local://, and in a CronJob that would be the job's own pod",
                hint=f"Write a systemd or cron job on that machine, or give --set {dotted(host.key)}=ssh://USER@HOST.",
            )
    if in_cluster and ("kubernetes", "namespace") in profile.unknown:
        hint = "Export the variable, or give --set kubernetes.namespace=NAME."
        raise BadInput("kubernetes.namespace reads a variable that is not set, and the RBAC needs the name", hint=hint)


def _without_secrets(packing: Packing) -> Json:
    """A value that spells out a secret becomes a variable."""
    for key, text in leaves(packing.data):
        if key not in packing.changes and spells_a_secret(key, text):
            name = re.sub(r"[^A-Z0-9]+", "_", f"seatrial.{dotted(key)}".upper())
            packing.changes[key] = Text.at(f"${{{name}}}", text.origin)
    data = packing.data
    data = data | {"name": data["name"] if isinstance(data["name"], Text) else escaped(data["name"])}
    if isinstance(section := data.get("kubernetes"), dict):
        data["kubernetes"] = {key: value for key, value in section.items() if value is not None}
    return data


def _rbac(job: Job, profile: Written, namespace: str) -> list[Json]:
    """The objects get the job's names, so that they replace none that another user or job depends on."""
    makes_queues = profile.declares("kai") and not profile.value("kai", "admin_queues")
    objects = list(yaml.safe_load_all(shipped.text(f"deploy/rbac{'' if makes_queues else '-one-namespace'}.yaml")))
    for item in (item for item in objects if item["kind"] != "Namespace"):
        for named in filter(None, [item["metadata"], item.get("roleRef"), *item.get("subjects", [])]):
            named["name"] = job.title + named["name"].removeprefix(_DEPLOYED)
            if "namespace" in named:
                named["namespace"] = namespace
    return objects


def _mount_files(job: Job, packing: Packing, pod: Json, namespace: str) -> Json:
    """Lay the copies and the secret files out in the pod's working folder. Return the ConfigMap of the copies."""
    if sum(map(len, packing.copies.values())) > _LARGEST:
        raise BadInput(
            "the profile, its files and your checks are over 1 MB together, more than a ConfigMap holds",
            hint="Give --also a folder that holds only checks, or write another kind of job.",
        )
    require_printable(packing.copies)
    config_map: Json = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": job.title, "namespace": namespace},
    }
    items = []
    for number, (path, content) in enumerate(packing.copies.items()):
        key = f"{number}-{re.sub(r'[^A-Za-z0-9_.-]+', '-', PurePosixPath(path).name)[:100]}"
        items.append({"key": key, "path": path})
        try:
            config_map.setdefault("data", {})[key] = content.decode()
        except UnicodeDecodeError:
            config_map.setdefault("binaryData", {})[key] = base64.b64encode(content).decode()
    sources = [{"configMap": {"name": job.title, "items": items}}]
    if secrets := [{"key": file.name, "path": file.path} for file in packing.secrets.values()]:
        sources.append({"secret": {"name": f"{job.title}-files", "items": secrets}})
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    volumes["sites"]["projected"] = {"sources": sources, "defaultMode": volumes["sites"].pop("secret")["defaultMode"]}
    volumes["reports"]["persistentVolumeClaim"]["claimName"] = f"{job.title}-reports"
    return config_map


def _fit_container(job: Job, container: Json, image: str, site: str, arguments: list[str]) -> None:
    require_printable(arguments)
    words = [word.replace("$", "$$") for word in (site, *arguments)]  # a kubelet replaces $(NAME)
    container |= {"image": image, "workingDir": _WORKING_FOLDER, "args": words}
    container["env"] = [entry for entry in container["env"] if entry["name"] != "SEATRIAL_SITES"]
    container["envFrom"][0]["secretRef"]["name"] = f"{job.title}-variables"


def _reports_pod(job: Job, nightly: Json, namespace: str) -> Json:
    """Nothing can be copied from a pod that has ended, so this one shows the volume for ten minutes."""
    pod = {key: copy.deepcopy(nightly[key]) for key in nightly if key not in ("serviceAccountName", "volumes")}
    pod |= {"automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1}
    pod["volumes"] = [volume for volume in nightly["volumes"] if volume["name"] == "reports"]
    kept = {key: pod["containers"][0][key] for key in ("name", "image", "resources", "securityContext")}
    mount = {"name": "reports", "mountPath": "/reports", "readOnly": True}
    pod["containers"] = [kept | {"command": ["sleep", "600"], "volumeMounts": [mount]}]
    metadata = {"name": f"{job.title}-reports", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}


def _dockerfile(packages: list[str]) -> str:
    text = shipped.text("ci/Dockerfile")
    text = f"ARG PYTHON={sys.version_info.major}.{sys.version_info.minor}\n{text[text.index('FROM') :]}"
    return re.sub(r"ARG RAY=.*\n", "", text).replace('/source "$RAY"', shell(f"/source/{wheel.NAME}", *packages))


def _steps(job: Job, packing: Packing, data: Json, image: str, namespace: str, in_cluster: bool) -> list[str]:
    profile, title, words = packing.profile, job.title, ["kubectl"]
    if in_cluster and (file := profile.value("kubernetes", "kubeconfig")):
        words.append(f"--kubeconfig={file.origin.folder / Path(file).expanduser()}")
    if in_cluster and (context := profile.value("kubernetes", "context")):
        words.append(f"--context={context}")
    kubectl = shell(*words, "-n", namespace)
    where = "the cluster that it is to test" if in_cluster else "the cluster that is to run it"
    steps = [
        "Build the image, and push it:\n"
        f"{shell('docker', 'build', '-t', image, job.folder)} && {shell('docker', 'push', image)}",
        f"As an admin of {where}, apply the job. It runs at {job.at:%H:%M} UTC:\n"
        f"{kubectl} {shell('apply', '--server-side', '-f', job.folder / 'cronjob.yaml')}",
    ]
    if variables := variables_of(data):
        lines = "\n".join(map(str, variables))
        steps.append(
            f"Write a line NAME=value for each of these into a file, and make a Secret of it:\n{lines}\n"
            f"{kubectl} create secret generic {title}-variables --from-env-file=FILE"
        )
    if files := packing.secrets.values():
        lines = "\n".join(f"{file.name}: {file.what}" for file in files)
        given = shell(*(f"--from-file={file.name}={file.source or 'FILE'}" for file in files))
        steps.append(f"Make a Secret of these files:\n{lines}\n{kubectl} create secret generic {title}-files {given}")
    return [
        *steps,
        "Try one night now:\n"
        f"{kubectl} create job --from=cronjob/{title} {title}-first\n"
        f"{kubectl} logs --follow --pod-running-timeout=10m job/{title}-first",
        "Fetch the latest reports and the history:\n"
        f"{kubectl} {shell('apply', '-f', job.folder / 'reports-pod.yaml')}\n"
        f"{kubectl} wait --for=condition=Ready --timeout=5m pod/{title}-reports\n"
        f"{kubectl} cp {title}-reports:/reports/{job.name} {title}-reports\n"
        f"{kubectl} delete pod {title}-reports",
    ]
