# The policy engine, the lake writer and the cluster's enforcer. There must be exactly one.
apiVersion: v1
kind: Service
metadata: {name: engine, namespace: sandlatch}
spec:
  selector: {app.kubernetes.io/component: engine}
  ports: [{name: http, port: 4318, targetPort: http}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: engine, namespace: sandlatch}
spec:
  replicas: 1
  serviceName: engine
  selector:
    matchLabels: {app.kubernetes.io/component: engine}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandlatch, app.kubernetes.io/component: engine}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      serviceAccountName: sandlatch-enforcer
      terminationGracePeriodSeconds: 60
      containers:
        - name: sandlatch
          image: sandlatch
          command: [sandlatch, run, --config, /etc/sandlatch/engine.yaml, --role, policy, --role, lake, --role, enforcer]
          ports: [{name: http, containerPort: 4318}]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {memory: 4Gi}}
          startupProbe: {httpGet: {port: http, path: /healthz}, failureThreshold: 30}
          livenessProbe: {httpGet: {port: http, path: /healthz}, timeoutSeconds: 10}
          # Not /readyz: a full lake must not keep approvers out.
          readinessProbe: {httpGet: {port: http, path: /healthz}, timeoutSeconds: 10}
          volumeMounts:
            - {name: config, mountPath: /etc/sandlatch, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/sandlatch, readOnly: true}
            - {name: state, mountPath: /var/lib/sandlatch}
            - {name: lake, mountPath: /var/lib/lake}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: sandlatch}}
        - name: secrets
          secret:
            secretName: sandlatch
            items:
              - {key: metrics, path: metrics}
              - {key: approver, path: approver}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}
    - metadata: {name: lake}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
