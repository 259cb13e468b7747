title: File made immutable, unlocked, shredded or self-deleted
id: file-locked-or-shredded
description: >-
  Attributes keep a planted file in place or free a protected one, and shredding defeats recovery.
level: medium
tags: [attack.defense-evasion, attack.t1222.002, attack.t1070.004, attack.t1564.014]
logsource: {product: linux, category: process_creation}
detection:
  attributes:
    Program: [chattr, chflags]
    Args|re: '^[-+=][a-zA-Z]*[ia]|chg$|immutable$|append$'
  shredded:
    Program: [shred, srm]
  itself:
    Program: rm
    Args: $0
  stashed:
    Program: setfattr
    Args|startswith: user.
  condition: 1 of them
falsepositives:
  - Wiping a temporary key.
next_steps: Find out what the file held.
tests:
  - {name: immutable, match: true, command: 'chattr +i /tmp/x'}
  - {name: listed, match: false, command: 'lsattr /tmp/x'}
