# A Job of the lab's imaginary users. Without an annotation, its two pods are no gang.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels: {kai.scheduler/queue: default-queue}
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
