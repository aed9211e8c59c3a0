# Gangs of each kind, with what a copy must leave behind. The word `classified` must reach no pod and no report.
apiVersion: v1
kind: Secret
metadata: {name: hub}
stringData: {word: classified}
---
apiVersion: v1
kind: List
items:
  - apiVersion: batch/v1
    kind: Job
    metadata:
      name: beyond-the-budget
      namespace: classified
      annotations:
        kai.scheduler/batch-min-member: "12"
        kai.scheduler/topology: racks
        kai.scheduler/topology-required-placement: lab.example/rack
    spec:
      parallelism: 12
      suspend: true
      template: &pod
        metadata:
          labels: {kai.scheduler/queue: default-queue, priorityClassName: inference}
        spec:
          schedulerName: kai-scheduler
          restartPolicy: Never
          serviceAccountName: classified
          hostNetwork: true
          nodeName: classified
          initContainers: [{name: fetch, image: lab.example/classified:1}]
          volumes: [{name: hub, secret: {secretName: hub}}]
          containers:
            - name: pytorch
              image: lab.example/classified:1
              command: [echo, classified]
              env: [{name: WORD, value: classified}]
              securityContext: {privileged: true}
              resources: {limits: {nvidia.com/gpu: 8, cpu: 200}}
  - apiVersion: jobset.x-k8s.io/v1alpha2
    kind: JobSet
    metadata: {name: two-roles}
    spec:
      replicatedJobs:
        - {name: parameter-server, template: {spec: {template: *pod}}}
        - {name: workers, template: {spec: {parallelism: 2, completions: 2, template: *pod}}}
  - apiVersion: kubeflow.org/v1
    kind: PyTorchJob
    metadata: {name: with-a-master}
    spec:
      pytorchReplicaSpecs:
        Master: {replicas: 1, template: *pod}
        Worker: {replicas: 2, template: *pod}
  - apiVersion: ray.io/v1
    kind: RayJob
    metadata: {name: elastic}
    spec:
      entrypoint: echo classified
      submissionMode: HTTPMode
      rayClusterSpec:
        enableInTreeAutoscaling: true
        headGroupSpec:
          rayStartParams: {redis-password: classified}
          template: {spec: {schedulerName: kai-scheduler, containers: [{name: head, image: lab.example/classified:1}]}}
        workerGroupSpecs:
          - {groupName: gpus, replicas: 3, minReplicas: 2, maxReplicas: 8, template: *pod}
