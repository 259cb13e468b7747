title: System log erased or edited
id: logs-wiped
description: >-
  Logs and mailboxes are the machine's own record of what was done.
level: medium
tags: [attack.defense-evasion, attack.t1070.002, attack.t1070.008]
logsource: {product: linux, category: process_creation}
detection:
  erased:
    Erases|expand|contains: '%system_logs%'
  edited:
    Modifies|expand|contains: '%system_logs%'
  all_logs:
    Erases: [/var/log, /var/log/, /var/log/*.log, '/var/log/\*']
  lines_removed:
    Program: sed
    Modifies|startswith: /var/log/
  journal:
    Program: journalctl
    Args|startswith: --vacuum
  ring_buffer:
    Program: dmesg
    Options: [-c, --clear]
  by_age:
    Program: find
    Args: [-mtime, -size, '\*.gz']
  each_emptied:
    Program: find
    Paths|startswith: /var/log
    Args|re: '^(?::|true|echo(?: -n)?|cat /dev/null)? ?> ?"?(?:\$1|\{\})'
  condition: >-
    ((erased or all_logs) and not by_age) or edited or lines_removed or journal or ring_buffer or each_emptied
response: snapshot
falsepositives:
  - Shrinking an image.
next_steps: Read what the workload did just before.
tests:
  - {name: emptied, match: true, command: ': > /var/log/auth.log'}
  - {name: a build's log, match: false, command: 'rm -f build.log'}
