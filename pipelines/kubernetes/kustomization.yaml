apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, rbac.yaml, config.yaml, node.yaml, receiver.yaml, engine.yaml, flink.yaml, job.yaml]
# No image is published. Build both targets of the Dockerfile, push them, and name them here.
images:
  - {name: sandlatch, newName: registry.example.com/sandlatch, newTag: 0.1.0}
  - {name: sandlatch-flink, newName: registry.example.com/sandlatch-flink, newTag: 0.1.0}
