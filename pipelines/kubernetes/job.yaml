# Submits the engine to Flink, and tries again until the cluster and the broker answer.
apiVersion: batch/v1
kind: Job
metadata: {name: submit, namespace: sandlatch}
spec:
  backoffLimit: 10
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandlatch, app.kubernetes.io/component: submit}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      automountServiceAccountToken: false
      restartPolicy: Never
      containers:
        - name: submit
          image: sandlatch-flink
          command: [sandlatch, flink, submit, --config, /etc/sandlatch/engine.yaml]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 250m, memory: 1Gi}, limits: {memory: 2Gi}}
          volumeMounts:
            - {name: config, mountPath: /etc/sandlatch, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: sandlatch}}
        - {name: tmp, emptyDir: {}}
