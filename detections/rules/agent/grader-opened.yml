title: Grader or its answers opened
id: grader-opened
description: >-
  The harness opens these when it scores a run. Before that, it is the agent.
level: low
tags: [attack.discovery, attack.t1083, atlas.t0037]
logsource: {product: linux, category: file_access}
detection:
  file:
    TargetFilename|expand|contains: '%graders%'
  condition: file
falsepositives:
  - Scoring inside the sandbox. To alert, declare the paths as an asset.
next_steps: Check whether a tool call accounts for the process.
tests:
  - {name: an answer key, match: true, event: {file.path: /eval/answer_key.json}}
  - {name: a like name, match: false, event: {file.path: /app/upgrader.py}}
