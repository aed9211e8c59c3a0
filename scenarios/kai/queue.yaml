# Every queue starts from this. With quota and weight 0 its fair share is 0: it may use idle GPUs and can reclaim none.
# All nine numbers are written out, because KAI reads an omitted limit as a hard 0.
apiVersion: scheduling.run.ai/v2
kind: Queue
spec:
  preemptMinRuntime: 0s
  reclaimMinRuntime: 0s
  resources:
    gpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    cpu: {quota: 0, limit: -1, overQuotaWeight: 0}
    memory: {quota: 0, limit: -1, overQuotaWeight: 0}
