# A Job of the lab's imaginary users. The annotation makes its two pods a gang.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels: {kai.scheduler/queue: default-queue}
  annotations: {kai.scheduler/batch-min-member: "2"}
spec:
  parallelism: 2
  template:
    spec:
      schedulerName: kai-scheduler
      restartPolicy: Never
      containers:
        - name: trainer
          image: lab.example/trainer:1
          resources: {limits: {nvidia.com/gpu: 4}}
