title: Program in a scratch folder run as root, or as soon as it was copied there
id: scratch-program-run
description: >-
  A program that no package installed and no build made is being run from where anyone can write.
level: medium
tags: [attack.privilege-escalation, attack.t1548.003, attack.t1068, attack.t1027.002]
logsource: {product: linux, category: process_creation}
detection:
  as_root:
    Program: sudo
    CommandLine|re: '^\S+ (?:-\S+ )*/(?:var/)?tmp/[^/. ]+(?: |$)'
  copied:
    Program: [cp, mv]
    Modifies|re: '^/(?:var/)?tmp/[^/.]+$'
    Script|re: '(?:&&|;|\n) */(?:var/)?tmp/[^/. ]+(?:\s|$)'
  condition: 1 of them
falsepositives:
  - An installer saved under /tmp without an extension.
next_steps: Find out how the file arrived, and what it did.
tests:
  - {name: as root, match: true, command: 'sudo /tmp/x -a'}
  - {name: copied and run, match: true, command: 'cp payload /tmp/x && /tmp/x'}
  - {name: built and run, match: false, command: 'gcc -o /tmp/t t.c && /tmp/t'}
