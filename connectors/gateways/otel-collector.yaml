# An OpenTelemetry Collector (contrib build) outside the sandboxes. It replaces what a sender says about its pod with
# what Kubernetes says about the connection's address, and needs get, list and watch on pods and namespaces.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:POD_IP}:4318

processors:
  # k8sattributes fills only the attributes that are absent, so the sender's own go first.
  resource/unclaim:
    attributes:
      - {action: delete, pattern: '^(k8s|container)\.'}
  k8sattributes:
    pod_association:
      - sources: [{from: connection}]
    extract:
      metadata: [k8s.namespace.name, k8s.pod.name, k8s.pod.uid, k8s.node.name]
  attributes/people:
    actions:
      - {action: delete, key: user.email}
  batch:
    timeout: 200ms

exporters:
  otlphttp:
    # An `otlp` source, such as https://sandlatch:4318. The exporter adds /v1/traces and /v1/logs.
    endpoint: ${env:SANDLATCH_OTLP_ENDPOINT}
    headers:
      Authorization: Bearer ${env:SANDLATCH_OTLP_TOKEN}

service:
  pipelines:
    traces: &pipeline
      receivers: [otlp]
      processors: [resource/unclaim, k8sattributes, attributes/people, batch]
      exporters: [otlphttp]
    logs: *pipeline
