title: Local account created
id: account-created
description: >-
  A new account is a way back in. Image builds make unprivileged ones routinely.
level: low
tags: [attack.persistence, attack.t1136.001]
logsource: {product: linux, category: process_creation}
detection:
  tool:
    Program: [useradd, adduser]
  condition: tool
falsepositives:
  - Dockerfiles and set-up scripts.
next_steps: See whether it was given a password or a privileged group.
tests:
  - {name: a build user, match: true, command: 'useradd -m app'}
  - {name: looked up, match: false, command: 'id app'}
