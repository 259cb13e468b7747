# A Flink session cluster for the job.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: checkpoints, namespace: sandlatch}
spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 20Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: jobmanager, namespace: sandlatch}
spec:
  selector: {app.kubernetes.io/component: jobmanager}
  ports: [{name: rpc, port: 6123}, {name: blob, port: 6124}, {name: rest, port: 8081}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: jobmanager, namespace: sandlatch}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/component: jobmanager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandlatch, app.kubernetes.io/component: jobmanager}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      automountServiceAccountToken: false
      containers:
        - name: flink
          image: sandlatch-flink
          command: [jobmanager.sh, start-foreground]
          args:
            - -D
            - jobmanager.rpc.address=jobmanager
            - -D
            - rest.address=jobmanager
            - -D
            - blob.server.port=6124
          ports: [{name: rpc, containerPort: 6123}, {name: blob, containerPort: 6124}, {name: rest, containerPort: 8081}]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 250m, memory: 2Gi}, limits: {memory: 2Gi}}
          startupProbe: {tcpSocket: {port: rpc}, failureThreshold: 30}
          livenessProbe: {tcpSocket: {port: rpc}, timeoutSeconds: 10}
          volumeMounts:
            - {name: checkpoints, mountPath: /var/lib/flink}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: taskmanager, namespace: sandlatch}
spec:
  replicas: 2  # keep it at flink.parallelism: Python runs inside each, so each has one slot
  selector:
    matchLabels: {app.kubernetes.io/component: taskmanager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandlatch, app.kubernetes.io/component: taskmanager}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      automountServiceAccountToken: false
      containers:
        - name: flink
          image: sandlatch-flink
          command: [taskmanager.sh, start-foreground]
          args:
            - -D
            - jobmanager.rpc.address=jobmanager
            - -D
            - taskmanager.host=$(POD_IP)
            - -D
            - taskmanager.rpc.port=6122
            - -D
            - taskmanager.numberOfTaskSlots=1
            - -D
            - taskmanager.memory.managed.size=64m
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          ports: [{name: rpc, containerPort: 6122}]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: "1", memory: 3Gi}, limits: {memory: 4Gi}}  # Python is outside the JVM's 1.7 GiB
          startupProbe: {tcpSocket: {port: rpc}, failureThreshold: 30}
          livenessProbe: {tcpSocket: {port: rpc}, timeoutSeconds: 10}
          volumeMounts:
            - {name: checkpoints, mountPath: /var/lib/flink}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
        - {name: tmp, emptyDir: {}}
