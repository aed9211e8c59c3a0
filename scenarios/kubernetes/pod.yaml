# Every pod starts from this. It passes the `restricted` Pod Security level.
# The client adds the name, image, script, resources, deadline and the profile's placement settings.
apiVersion: v1
kind: Pod
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: main
      command: [sh, -c]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
