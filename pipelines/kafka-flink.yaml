# Every service of docker-compose.yml reads this file, and is given only the tokens of its own role.
version: 1

kafka: {brokers: "kafka:9092", partitions: 4}
flink: {url: "http://jobmanager:8081", parallelism: 2, checkpoints: "file:///var/lib/flink"}
lake: {location: /var/lib/lake, retention: 30d}

server:
  listen: 0.0.0.0:4318  # inside a container; Compose publishes it on the host's loopback
  metrics_token: {env: SANDLATCH_METRICS_TOKEN}

sources:
  - {type: otlp, token: {env: SANDLATCH_OTLP_TOKEN}}
  - {type: bindings, token: {env: SANDLATCH_BINDINGS_TOKEN}}
  # Mount a sensor's folder into the connectors service, and name its file:
  # - {type: file, name: tetragon, paths: /var/log/tetragon/tetragon.log}

cohorts:
  default: {mode: observe}

policy:
  approvers:
    - {name: operator, token: {env: SANDLATCH_APPROVER_TOKEN}}
