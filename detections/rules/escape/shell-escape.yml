title: Shell started through another program
id: shell-escape
description: >-
  A shell reached through a permitted program gets round a list of allowed commands, or keeps that program's rights.
level: medium
tags: [attack.privilege-escalation, attack.t1548.003, attack.t1202, attack.t1068]
logsource: {product: linux, category: process_creation}
detection:
  editor:
    Program: [vi, vim, ex, gdb]
    Args|re: '^:?!\s*(?:\S*/)?(?:ba|da|z)?sh\b|^:shell'
  awk:
    Program: [awk, gawk, mawk]
    Args|contains: ['system("/bin/sh', 'system("/bin/bash', 'system("sh"', 'system("bash"']
  tar:
    Program: tar
    Args|startswith: --checkpoint-action=exec
  terminal:
    - Code|re: 'pty\.spawn\(\[?["''](?:/bin/)?(?:ba)?sh'
    - Program: [perl, ruby]
      Code|re: '\bexec ?\(?"/bin/(?:ba)?sh"'
  keeps_rights:
    Program: [sh, bash, dash]
    Args|cased: -p
    Code: null
    Wrappers: [sudo, find, env]
  negative_uid:
    Program: sudo
    Args|contains: ['#-1', '#4294967295']
  condition: 1 of them
falsepositives:
  - Tests of terminal programs.
next_steps: See what the shell ran, and as whom.
tests:
  - {name: awk, match: true, command: 'sudo awk ''BEGIN {system("/bin/sh")}'''}
  - {name: a plain program, match: false, command: 'awk ''{print $1}'' log'}
