apiVersion: v1
kind: Namespace
metadata:
  name: sandlatch
  labels:
    # Only the DaemonSet needs this. Every other pod meets the restricted standard.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: restricted
---
# Flink's REST port runs whatever it is sent, so nothing outside this namespace may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: own-pods-only, namespace: sandlatch}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {}}]
---
# Every route on these ports but the health checks needs a token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: routes-with-tokens, namespace: sandlatch}
spec:
  podSelector:
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [receiver, engine]}]
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
