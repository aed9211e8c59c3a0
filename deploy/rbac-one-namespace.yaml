# A user who reads the cluster and writes only in the namespace `seatrial`.
#
#   kubectl apply -f deploy/rbac-one-namespace.yaml -f deploy/queues.yaml
#
# Profile: `kubernetes.namespace: seatrial`, and the `kai.admin_queues` given in queues.yaml.
# For a person rather than the ServiceAccount, change the subjects of the two bindings.
apiVersion: v1
kind: Namespace
metadata:
  name: seatrial
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: seatrial, namespace: seatrial}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: seatrial, namespace: seatrial}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Optional: to claim GPUs where DRA gives them out.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, get, list, delete]}
  # Optional: under a small quota, checks take turns.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
  # Locks between checks, and the address of a workload's first rank.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get, list, watch, delete]}
  - {apiGroups: [scheduling.run.ai], resources: [podgroups], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [scheduling.run.ai], resources: [bindrequests], verbs: [get]}
  # Optional: each kind of workload that is to be proven a gang. Without its line, its check is not applicable.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [create, get, list, delete]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [create, get, list, delete]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [create, get, list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: seatrial, namespace: seatrial}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: seatrial}
subjects: [{kind: ServiceAccount, name: seatrial, namespace: seatrial}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: seatrial-read}
rules:
  # Which GPUs are free, and whether a shared one is released.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # Which GPUs are given out through DRA, and which of those are free.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims, deviceclasses], verbs: [list]}
  # Whether anyone was evicted because of our pods.
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  # How KAI is installed.
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [scheduling.run.ai], resources: [queues], verbs: [get, list, watch]}
  - {apiGroups: [kai.scheduler], resources: [configs, schedulingshards, topologies], verbs: [list]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [podgroups.scheduling.run.ai]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: seatrial-read}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: seatrial-read}
subjects: [{kind: ServiceAccount, name: seatrial, namespace: seatrial}]
