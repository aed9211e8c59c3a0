"""The site's own manifests: what is read from them, what a copy holds, and how their PodGroups are judged."""

import json
from pathlib import Path

import pytest
import yaml

from seatrial.clients.kai import manifest_files
from seatrial.clients.kai.kinds import MIN_MEMBER, minimum_of
from seatrial.profile.loading import load_profile

SECRET = "hunter2-of-the-site"
RECORDED = Path(__file__).parent / "recorded"


def pod(gpus=1, **metadata):
    container = {"name": "main", "image": "site/image", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    return {"metadata": metadata, "spec": {"schedulerName": "kai-scheduler", "containers": [container]}}


def owner(version, kind, spec, minimum=None):
    annotations = {MIN_MEMBER: minimum} if minimum else {}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "it", "annotations": annotations}, "spec": spec}


def job(pods=2, minimum=None, template=None):
    return owner("batch/v1", "Job", {"parallelism": pods, "completions": pods, "template": template or pod()}, minimum)


def jobset(second=None, first="a", **spec):
    jobs = [{"name": name, "template": {"spec": job(pods)["spec"]}} for name, pods in ((first, 1), ("b", 2))]
    return owner("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": [jobs[0], jobs[1] | (second or {})], **spec})


def torch(**spec):
    roles = {"Master": {"replicas": 1, "template": pod()}, "Worker": {"replicas": 2, "template": pod()}}
    return owner("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": roles, **spec})


def ray(**group):
    workers = {"groupName": "w", "replicas": 2, "minReplicas": 1, "maxReplicas": 5, "template": pod(), **group}
    return owner("ray.io/v1", "RayCluster", {"headGroupSpec": {"template": pod(0)}, "workerGroupSpecs": [workers]})


@pytest.fixture
def read(tmp_path):
    def read(*documents):
        content = documents[0] if isinstance(documents[0], str | bytes) else yaml.safe_dump_all(documents)
        (path := tmp_path / "site.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return manifest_files.read(path, queue_label="kai.scheduler/queue", gpu_resource="nvidia.com/gpu")

    return read


def copy_of(workload, with_topology=True):
    return workload.copy(lambda gpus: {"metadata": {"annotations": {}}, "spec": gpus}, with_topology=with_topology)


def spoiled(value):
    """With the site's secret beside every key, in the fields that run code or give rights, and in an unknown one."""
    if isinstance(value, list):
        return list(map(spoiled, value))
    if not isinstance(value, dict):
        return value
    fields = "command env volumes initContainers serviceAccountName nodeName hostNetwork rayStartParams entrypoint"
    fields += (
        " autoscalerOptions enableInTreeAutoscaling finalizers managedBy namespace sidecar.istio.io/inject unheard"
    )
    extra = {} if "Worker" in value else dict.fromkeys(fields.split(), SECRET)
    return {key: spoiled(item) for key, item in value.items()} | extra


@pytest.mark.parametrize("manifest", [job(minimum="2"), jobset(), torch(runPolicy={"suspend": True}), ray()])
def test_nothing_but_the_grouping_reaches_a_copy(read, manifest):
    (clean,), (dirty,) = read(manifest).workloads, read(spoiled(manifest)).workloads
    assert copy_of(dirty) == copy_of(clean)
    assert not {SECRET, "site/image", "suspend"} & set(json.dumps(copy_of(dirty)).split('"'))
    assert SECRET not in repr(dirty)


def test_a_copy_keeps_what_decides_the_grouping(read):
    manifest = job(4, "3", pod(8, annotations={"kai.scheduler/segment-size": "2"}))
    manifest["spec"]["suspend"] = True
    placement = {"kai.scheduler/topology": "racks", "kai.scheduler/topology-required-placement": "rack"}
    manifest["metadata"]["annotations"] |= placement | {"kai.scheduler/preemption-delay": "0s"}
    (workload,) = read(manifest).workloads
    template = {"metadata": {"annotations": {"kai.scheduler/segment-size": "2"}}, "spec": 1}
    assert copy_of(workload) == {
        "metadata": {"annotations": {MIN_MEMBER: "3", **placement}},
        "spec": {"parallelism": 4, "completions": 4, "template": template},
    }
    assert copy_of(workload, with_topology=False)["metadata"] == {"annotations": {MIN_MEMBER: "3"}}
    assert list(workload.constraints()) == [("racks", "rack")]


@pytest.mark.parametrize(
    ("template", "gpus"),
    [(pod(8), 2), (pod("1"), 2), (pod(0), 0), (pod(0, annotations={"gpu-fraction": "0.5"}), 2)],
)
def test_a_pod_asks_for_at_most_one_gpu(read, template, gpus):
    assert read(job(template=template)).workloads[0].gpus == gpus


def test_a_long_job_name_is_shortened_wherever_it_stands(read):
    name = "dataset-initializer"
    (workload,) = read(jobset({"dependsOn": [{"name": name, "status": "Complete"}]}, first=name)).workloads
    first, second = copy_of(workload)["spec"]["replicatedJobs"]
    assert first["name"] == second["dependsOn"][0]["name"] == "seatrial-0"


TEXT = yaml.safe_dump(job(minimum="2"))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"---\n# Source: chart/templates/job.yaml\n---\n{TEXT}...\n---\n",
        TEXT.replace(": ", ":\t").replace("\n", " \t\n"),
        json.dumps(job(minimum="2"), indent="\t"),
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [job(minimum="2")]}),
        f"{TEXT}---\napiVersion: v1\nkind: ConfigMap\ndata:\n  Makefile: |\n    all:\n    \techo {{{{x}}}}\n",
        yaml.safe_dump_all([owner("v1", "Service", {}), job(minimum="2"), owner("apps/v1", "Deployment", pod())]),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    found = read(content)
    assert (found.obstacles, [each.kept for each in found.workloads]) == ([], [read(TEXT).workloads[0].kept])


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "holds no workload: it is empty"),
        (SECRET, "without a valid apiVersion and kind"),
        (f"apiVersion: v1\nkind: Secret\nstringData: {{a: {SECRET}}}", "holds no workload: only Secret"),
        (f"a: *{SECRET}", "not valid YAML"),
        ("{{- if .Values.on }}\n" + TEXT, "helm template"),
        (TEXT.replace("parallelism: 2", "parallelism: {{ .Values.pods }}"), "helm template"),
        (TEXT.replace("parallelism: 2", f"parallelism: {SECRET}"), "spec.parallelism must be a whole number"),
        (TEXT.replace("parallelism: 2", "parallelism: '2'"), "Remove the quotes"),
        (TEXT.replace("'2'", "2"), 'Write "2", in quotes'),
        (TEXT.replace("  template:", "template:"), "spec has no template"),
        (yaml.safe_dump(job(0)), "makes no pod"),
        (yaml.safe_dump(owner("batch/v1", "CronJob", {"jobTemplate": job()})), "does not know the kind CronJob"),
        (yaml.safe_dump(owner("batch.volcano.sh/v1alpha1", "Job", {})), "kind Job of batch.volcano.sh"),
        (yaml.safe_dump(owner("example.com/v1", "Trainer", {"pods": [pod()]})), "does not know the kind Trainer"),
        (yaml.safe_dump(owner("ray.io/v1", "RayJob", {"clusterSelector": {}})), "has no spec.rayClusterSpec"),
        (TEXT.replace(f"{MIN_MEMBER}: '2'", "kai.scheduler/skip-podgrouper: 'true'"), "made by hand"),
        (
            "a: &a [x, x]\n" + "".join(f"{'a' * n}a: &{'a' * n}a [*{'a' * n}, *{'a' * n}]\n" for n in range(1, 40)),
            "aliases",
        ),
    ],
)
def test_what_cannot_be_tried_gets_a_clear_message_without_the_files_values(read, content, says):
    found = read(content)
    (said,) = (f"{obstacle.reason} {obstacle.hint}" for obstacle in found.obstacles)
    assert says in said
    assert "site.yaml" in said
    assert SECRET not in said
    assert not found.workloads


def test_one_bad_document_does_not_hide_the_others(read):
    found = read(job(), owner("kubeflow.org/v1", "MPIJob", {}), ray())
    assert ([str(each.kind) for each in found.workloads], len(found.obstacles)) == (["Job", "RayCluster"], 1)


def test_a_ray_job_is_tried_as_its_cluster(read):
    (workload,) = read(owner("ray.io/v1", "RayJob", {"entrypoint": SECRET, "rayClusterSpec": ray()["spec"]})).workloads
    assert copy_of(workload) == copy_of(read(ray()).workloads[0])
    assert "K8sJobMode" in workload.untried


def test_paths_start_at_the_profile_that_names_them(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/job.yaml").write_text(TEXT)
    (tmp_path / "base/base.yaml").write_text("kubernetes: {in_cluster: true}\nkai: {workloads: [job.yaml]}")
    (tmp_path / "site.yaml").write_text("extends: base/base.yaml")
    assert load_profile(tmp_path / "site.yaml").kai.workloads == [tmp_path / "base/job.yaml"]


UPGRADE = "Upgrade KAI"
SCENES = {  # each manifest, and what is said of it on v0.17.0 and on v0.12.23
    "job-plain": (job(), f'Add the annotation `{MIN_MEMBER}: "2"`', "v0.14.1, and add the annotation"),
    "job-gang": (job(minimum="2"), "", UPGRADE),
    "job-over": (job(minimum="3"), "would never start: KAI waits for 3", UPGRADE),
    "jobset-any": (jobset(), "", UPGRADE),
    "jobset-inorder": (jobset(startupPolicy={"startupPolicyOrder": "InOrder"}), "", UPGRADE),
    "jobset-depends": (jobset({"dependsOn": [{"name": "a", "status": "Ready"}]}), "Remove dependsOn", UPGRADE),
    "ray-elastic": (ray(), "", ""),
    "torch-all": (torch(), "", ""),
    "torch-elastic": (torch(elasticPolicy={"minReplicas": 1, "maxReplicas": 2}), "", ""),
}


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.parametrize(("release", "column"), [((0, 17, 0), 1), ((0, 12, 23), 2)])
def test_the_pod_groups_of_real_kai_are_judged_rightly(read, name, release, column):
    groups = json.loads((RECORDED / "v{}.{}.{}".format(*release) / "site-workloads.json").read_text())
    fault = read(SCENES[name][0]).workloads[0].fault_with(minimum_of({"spec": groups[name]}), release)
    says = SCENES[name][column]
    assert says in fault.reason if says else fault is None


@pytest.mark.parametrize(
    ("manifest", "says"),
    [
        (job(1), ""),
        (job(4, "1"), ""),
        (job(template=pod(annotations={MIN_MEMBER: "2"})), "it has no effect on the pod template"),
        (job(template=pod(labels={MIN_MEMBER: "2"})), "it has no effect as a label"),
        (job(4, "4"), "It asks for 4, so look at the log of KAI's pod-grouper"),
        (ray(replicas=0, minReplicas=0), ""),
        (ray(minReplicas=0), "its 3 pods get a minimum of 1"),
        (torch(runPolicy={"schedulingPolicy": {"minAvailable": 1}}), ""),
    ],
)
def test_a_minimum_of_one_is_right_only_if_the_manifest_asks_for_it(read, manifest, says):
    fault = read(manifest).workloads[0].fault_with(1, (0, 17, 0))
    assert says in fault.reason if says else fault is None


def in_waves(parallelism, completions, minimum=None):
    manifest = job(parallelism, minimum)
    manifest["spec"]["completions"] = completions
    return manifest


def staged(status, minimum=None):
    return owner(JOB_SETS, "JobSet", jobset({"dependsOn": [{"name": "a", "status": status}]})["spec"], minimum)


JOB_SETS = "jobset.x-k8s.io/v1alpha2"
ONE_JOB = {"replicatedJobs": [{"name": "a", "template": {"spec": in_waves(2, 3)["spec"]}}]}


@pytest.mark.parametrize(
    ("manifest", "minimum", "says"),
    [
        (in_waves(2, 3, "2"), 2, "its last wave has 1 pod, and KAI waits for 2"),
        (in_waves(2, 4, "2"), 2, ""),
        (in_waves(3, 5, "2"), 2, ""),
        (in_waves(2, 3, "1"), 1, ""),
        (in_waves(2, 5), 1, "itself, and make completions a multiple of parallelism"),
        (owner(JOB_SETS, "JobSet", ONE_JOB), 2, "its last wave has 1 pod"),
        (staged("Ready", "1"), 1, ""),
        (staged("Complete", "1"), 1, "KAI never starts a job that depends on another being Complete"),
        (staged("Complete"), 3, "Remove dependsOn, and submit each stage"),
    ],
)
def test_what_starts_and_then_hangs_on_real_kai_fails(read, manifest, minimum, says):
    fault = read(manifest).workloads[0].fault_with(minimum, (0, 17, 0))
    assert says in fault.reason if says else fault is None


def test_what_a_listed_workload_has_made_is_not_judged_by_itself(read):
    parent, child = jobset(), job()
    parent["metadata"]["uid"] = "a1"
    child["metadata"]["ownerReferences"] = [{"kind": "JobSet", "uid": "a1"}]
    assert [str(workload.kind) for workload in read(child, parent).workloads] == ["JobSet"]
    assert len(read(child).workloads) == 1
