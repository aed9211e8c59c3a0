# On real GPUs a reservation pod notes its own device. Here the simulator does it, and needs leave to.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: note-reserved-device, namespace: kai-resource-reservation}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: note-reserved-device, namespace: kai-resource-reservation}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: note-reserved-device}
subjects:
  - {kind: ServiceAccount, name: status-updater, namespace: gpu-operator}
