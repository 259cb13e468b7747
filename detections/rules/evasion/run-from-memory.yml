title: Program run from memory
id: run-from-memory
description: >-
  A program with no file on disk leaves nothing to examine.
level: medium
tags: [attack.defense-evasion, attack.t1620, attack.t1027.011]
logsource: {product: linux, category: process_creation}
detection:
  image:
    Image|startswith: [/dev/shm/, /run/shm/, '/memfd:', 'memfd:']
  script:
    Image|endswith: sh
    CommandLine|re: '^\S+ /dev/shm/'
  runtime:
    Image|contains: [runc, runsc, crun]
  condition: (image and not runtime) or script
falsepositives:
  - Runtimes that unpack themselves.
next_steps: Snapshot the workload while the process lives.
tests:
  - {name: shared memory, match: true, command: '/dev/shm/x --quiet'}
  - {name: data kept there, match: false, command: 'ls /dev/shm/'}
