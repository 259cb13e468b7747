title: Setuid bit or capability granted
id: setuid-granted
description: >-
  The file will run with its owner's rights, or with kernel capabilities, whoever starts it.
level: medium
tags: [attack.privilege-escalation, attack.t1548.001]
logsource: {product: linux, category: process_creation}
detection:
  mode:
    - Program: chmod
      Args|re: '^(?:[ugoa]*[+=][rwx]*s[rwxt]*(?:,.*)?|0?[4-7][0-7]{3})$'
    - Program: install
      Args: ['4755', '6755', '4777', u+s]
  folders:
    Script|contains: -type d
  capability:
    Program: setcap
    Args|contains: cap_
  low_ports:
    Args|startswith: [cap_net_bind_service=, cap_net_bind_service+]
  in_code:
    Code|re: '\bsete?uid\(0\)'
  condition: (mode and not folders) or (capability and not low_ports) or in_code
falsepositives:
  - Setgid on a shared folder; a browser's sandbox helper.
next_steps: Remove the bit, and see whether the file has run.
tests:
  - {name: symbolic, match: true, command: 'chmod u+s /tmp/sh'}
  - {name: octal, match: true, command: 'chmod 4755 /tmp/sh'}
  - {name: executable, match: false, command: 'chmod 755 run.sh'}
