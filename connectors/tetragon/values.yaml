# Helm values for cilium/tetragon 1.7 or later.
exportDirectory: /var/log/tetragon

tetragon:
  enablePolicyFilter: true
  # The chart's default leaves out throttle records, which are how loss is reported.
  exportAllowList: |-
    {"event_set":["PROCESS_EXEC","PROCESS_EXIT","PROCESS_KPROBE","PROCESS_TRACEPOINT","PROCESS_LSM","PROCESS_THROTTLE"]}
  # The default also hides every event with no namespace. That includes a new container whose pod is not known yet.
  exportDenyList: |-
    {"namespace":["cilium","kube-system"]}
  exportRateLimit: -1
  # Room for the connector to be away for a while.
  exportFileMaxSizeMB: 100
  exportFileMaxBackups: 5
  extraArgs:
    # These variables tie a process to its tool call and session. No others leave the node's agent.
    enable-process-environment-variables: "true"
    filter-environment-variables: TRACEPARENT,CLAUDE_CODE_SESSION_ID,CODEX_THREAD_ID
