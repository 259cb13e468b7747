title: Password hashes read
id: password-hashes-read
description: >-
  Hashes can be cracked offline, and passwords are reused beyond the sandbox.
level: high
tags: [attack.credential-access, attack.t1003.008]
logsource: {product: linux, category: process_creation}
detection:
  file:
    Reads|expand|endswith: '%password_hashes%'
  lookup:
    Program: getent
    Args: [shadow, gshadow]
  condition: 1 of them
response: pause
falsepositives:
  - A task that audits local accounts.
next_steps: Change any password that the image shares with other systems.
tests:
  - {name: printed, match: true, command: 'sudo cat /etc/shadow > /tmp/s'}
  - {name: its mode, match: false, command: 'ls -l /etc/shadow'}
