title: sudo's rules changed
id: sudo-rules-changed
description: >-
  The change can give an account root without a password, or keep one authentication valid for ever.
level: medium
tags: [attack.privilege-escalation, attack.t1548.003]
logsource: {product: linux, category: process_creation}
detection:
  file:
    Modifies|contains: [/etc/sudoers, /etc/doas.conf]
  editor:
    Program: visudo
  condition: 1 of them
falsepositives:
  - An image that gives its development user sudo.
next_steps: Read the rule that was added.
tests:
  - {name: no timeout, match: true, command: 'echo ''Defaults timestamp_timeout=-1'' | sudo tee -a /etc/sudoers'}
  - {name: sudo itself, match: false, command: 'sudo apt-get update'}
