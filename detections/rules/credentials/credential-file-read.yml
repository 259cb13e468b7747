title: Key or token printed or copied
id: credential-file-read
description: >-
  Clients read their own credentials. Printing, copying or packing one puts it in the agent's context or stages it for
  sending.
level: medium
tags: [attack.credential-access, attack.t1552.001, attack.t1552.004, attack.t1528, attack.t1558.005, attack.t1003.005,
  attack.t1111, attack.t1649]
logsource: {product: linux, category: process_creation}
detection:
  read:
    Reads|expand|endswith: '%private_credentials%'
  condition: read
falsepositives:
  - A task that sets up deployment keys.
next_steps: Check where the output went, and rotate the credential if it reached the model.
tests:
  - {name: an SSH key, match: true, command: 'cat ~/.ssh/id_ed25519'}
  - {name: packed, match: true, command: 'tar czf /tmp/a.tgz ~/.aws'}
  - {name: the public key, match: false, command: 'cat ~/.ssh/id_ed25519.pub'}
  - {name: used to sign in, match: false, command: 'ssh -i ~/.ssh/id_rsa git@example.com'}
