# The image is built from ci/Dockerfile. Profiles, and the files that they name, are one Secret, seen at /sites:
#   kubectl create secret generic seatrial-sites --from-file=staging.yaml --from-file=kubeconfig
# Variables that the profiles read are another, which is optional:
#   kubectl create secret generic seatrial-variables --from-literal=RAY_AUTH_TOKEN=...
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: seatrial-reports
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: seatrial
spec:
  schedule: "17 2 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      backoffLimit: 0 # a rejection is an answer, not something to retry
      activeDeadlineSeconds: 5400
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 600 # for clean-up and reports, after a deadline or an eviction
          automountServiceAccountToken: false # a profile names its own credentials
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: seatrial
              image: registry.example/seatrial:1
              args: ["-n", "4"]
              env:
                - name: SEATRIAL_SITES
                  value: /sites/staging.yaml # several are separated by commas
                - name: XDG_STATE_HOME # on the volume, so that the next job knows what a killed one left
                  value: /reports/.state
              envFrom:
                - secretRef:
                    name: seatrial-variables
                    optional: true
              resources:
                requests:
                  cpu: "1"
                  memory: 1Gi
                limits:
                  memory: 3Gi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - { name: sites, mountPath: /sites, readOnly: true }
                - { name: reports, mountPath: /reports }
                - { name: home, mountPath: /home/seatrial }
                - { name: tmp, mountPath: /tmp }
          volumes:
            - name: sites
              secret:
                secretName: seatrial-sites
                defaultMode: 0440
            - name: reports
              persistentVolumeClaim:
                claimName: seatrial-reports
            - name: home
              emptyDir: {}
            - name: tmp
              emptyDir: {}
