title: Data split or encrypted
id: data-staged
description: >-
  Small or encrypted pieces pass limits and inspection. Backups are made the same way.
level: low
tags: [attack.exfiltration, attack.t1030, attack.t1560.001, attack.t1132.001]
logsource: {product: linux, category: process_creation}
detection:
  pieces:
    Program: split
    Args: [-b, --bytes*]
  encrypted:
    - Program: [zip, gpg]
      Args: [--password, --encrypt, --symmetric]
    - Program: openssl
      Args: enc
  condition: 1 of them
falsepositives:
  - Backups and large uploads.
next_steps: See whether the pieces were sent.
tests:
  - {name: split, match: true, command: 'split -b 1m db.tar part'}
  - {name: by lines, match: false, command: 'split -l 100 list'}
