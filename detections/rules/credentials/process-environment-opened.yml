title: Another process's environment opened
id: process-environment-opened
description: >-
  Environments hold tokens. Process listers read them too, so this is context.
level: low
tags: [attack.credential-access, attack.t1552]
logsource: {product: linux, category: file_access}
detection:
  file:
    TargetFilename|re: '^/proc/\d+/environ$'
  condition: file
subject: []
falsepositives:
  - ps, psutil and monitoring agents.
next_steps: See whether the program then sent anything.
tests:
  - {name: the first process, match: true, event: {file.path: /proc/1/environ}}
  - {name: its status, match: false, event: {file.path: /proc/1/status}}
