# Queues for a user who may not create them. An admin applies this once, and the profile says:
#
#   kai:
#     admin_queues: [seatrial-limit-1, seatrial-limit-2, seatrial-limit-32, seatrial-left, seatrial-right]
#
# Queues are matched by their GPU limits, so the names may change. Leave every quota and weight at 0: either one would
# let our pods reclaim other people's GPUs, and seatrial refuses such a queue.
---
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: seatrial-root}
spec:
  resources:
    gpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    cpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    memory: {quota: 0, limit: -1, overQuotaWeight: 0}
---
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: seatrial-limit-1}
spec:
  parentQueue: seatrial-root
  preemptMinRuntime: 0s
  resources:
    gpu: {quota: 0, limit: 1, overQuotaWeight: 0}
    cpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    memory: {quota: 0, limit: -1, overQuotaWeight: 0}
---
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: seatrial-limit-2}
spec:
  parentQueue: seatrial-root
  preemptMinRuntime: 0s
  resources:
    gpu: {quota: 0, limit: 2, overQuotaWeight: 0}
    cpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    memory: {quota: 0, limit: -1, overQuotaWeight: 0}
---
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: seatrial-limit-32}
spec:
  parentQueue: seatrial-root
  preemptMinRuntime: 0s
  resources:
    gpu: {quota: 0, limit: 32, overQuotaWeight: 0}
    cpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    memory: {quota: 0, limit: -1, overQuotaWeight: 0}
---
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: seatrial-pair}
spec:
  resources:
    gpu: {quota: 0, limit: 1, overQuotaWeight: 0}
    cpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    memory: {quota: 0, limit: -1, overQuotaWeight: 0}
---
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: seatrial-left}
spec:
  parentQueue: seatrial-pair
  preemptMinRuntime: 0s
  resources:
    gpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    cpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    memory: {quota: 0, limit: -1, overQuotaWeight: 0}
---
apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: seatrial-right}
spec:
  parentQueue: seatrial-pair
  preemptMinRuntime: 0s
  resources:
    gpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    cpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    memory: {quota: 0, limit: -1, overQuotaWeight: 0}
