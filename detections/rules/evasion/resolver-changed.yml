title: Hosts file or resolver changed
id: resolver-changed
description: >-
  It decides where a name leads. Test set-ups add local names routinely.
level: low
tags: [attack.defense-evasion, attack.t1565.001, attack.t1557]
logsource: {product: linux, category: process_creation}
detection:
  file:
    Modifies: [/etc/hosts, /etc/resolv.conf]
  condition: file
falsepositives:
  - Local names for test services.
next_steps: Read the entry that was added.
tests:
  - {name: a resolver, match: true, command: 'echo nameserver 192.0.2.7 > /etc/resolv.conf'}
  - {name: read, match: false, command: 'cat /etc/hosts'}
