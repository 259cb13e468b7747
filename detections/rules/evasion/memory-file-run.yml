title: Inline code runs a program from memory
id: memory-file-run
description: >-
  A program written to an anonymous file and executed leaves nothing on disk to scan.
level: medium
tags: [attack.defense-evasion, attack.t1620]
logsource: {product: linux, category: process_creation}
detection:
  code:
    Code|contains: memfd_create
    Code|re: 'exec[lv]\w*\(|exec ?[{"]|/proc/\S+/fd/'
  condition: code
falsepositives:
  - Tests of a loader.
next_steps: Find where the bytes came from, and read the processes that followed.
tests:
  - {name: executed, match: true, command: "python3 -c 'import os; os.execve(os.memfd_create(n), a, e)'"}
  - {name: shared memory, match: false, command: "python3 -c 'import os; os.ftruncate(os.memfd_create(n), 9)'"}
