title: Shell text too large or too deep to read
id: shell-text-unreadable
description: >-
  The text met a limit on size, commands or nesting, so rules saw only part of it. Padding a command is a way to get it
  past them.
level: medium
tags: [attack.defense-evasion, attack.t1027.010]
logsource: {product: linux, category: process_creation}
detection:
  unread:
    Truncated: true
  condition: unread
falsepositives:
  - A generated script of thousands of commands, passed inline rather than as a file.
next_steps: Read the end of the text, and the processes that it started.
tests:
  - name: nested past the limit
    match: true
    command: c=curl; env env env env env env env env env env env env env env env env env env $c example.com
  - {name: ordinary nesting, match: false, command: "sudo env A=1 timeout 5 bash -c 'echo $(date)'"}
