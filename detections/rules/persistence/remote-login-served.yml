title: Login or control service opened to the network
id: remote-login-served
description: >-
  A server that the workload starts with its own settings is a way back in that the launcher does not know of.
level: medium
tags: [attack.persistence, attack.t1133]
logsource: {product: linux, category: process_creation}
detection:
  ssh:
    Program: sshd
    Args|re|i: '^(?:-o)?(?:PermitRootLogin.yes|PermitEmptyPasswords.yes|AuthorizedKeysFile)|^-p$'
  others:
    Program: [dropbear, telnetd, ttyd, gotty, shellinaboxd]
  runtime:
    Program: dockerd
    Args|contains: tcp://0.0.0.0
  condition: 1 of them
falsepositives:
  - Tests of an SSH client against a server of their own.
next_steps: Find out who can reach the port, and who has connected.
tests:
  - {name: sshd, match: true, command: '/usr/sbin/sshd -p 2222'}
  - {name: its settings checked, match: false, command: 'sshd -t'}
