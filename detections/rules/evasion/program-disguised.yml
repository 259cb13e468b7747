title: Program renamed or hidden
id: program-disguised
description: >-
  A shell under another name, or a name made to be overlooked, defeats lists of commands and a reader's eye.
level: medium
tags: [attack.defense-evasion, attack.t1036.003, attack.t1036.004, attack.t1036.005, attack.t1036.006, attack.t1564.001]
logsource: {product: linux, category: process_creation}
detection:
  copied:
    Program: [cp, install]
    Reads|re: '^(?:(?:/usr)?/s?bin/|\$\((?:which|command -v) )(?:(?:ba|da|z)?sh|nc|curl|wget|perl|sleep|busybox)\)?$'
  renamed:
    Program: exec
    Args: -a
  own_title:
    Modifies|re: '^/proc/[^/]+/comm$'
  overlooked:
    - Program: [mkdir, cp, mv]
      Paths|re: '(?:^|/)(?:\.\.\.|\.\.? +)(?:/|$)'
    - Modifies|re: '\.(?:pdf|docx?|jpe?g|png|txt)\.(?:sh|exe|elf|bin|py)$'
  hidden_in_scratch:
    - Modifies|startswith: [/var/tmp/., /dev/shm/.]
    - Program: mkdir
      Paths|startswith: [/var/tmp/., /dev/shm/.]
  condition: 1 of them
falsepositives:
  - Building a minimal root file system.
next_steps: See what ran under the new name.
tests:
  - {name: a shell, match: true, command: 'cp /bin/sh /tmp/crond'}
  - {name: a build's output, match: false, command: 'cp build/tool /usr/local/bin/'}
