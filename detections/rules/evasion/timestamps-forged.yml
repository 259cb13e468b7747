title: File times or the clock set by hand
id: timestamps-forged
description: >-
  Old times make a planted file look like part of the image.
level: medium
tags: [attack.defense-evasion, attack.t1070.006]
logsource: {product: linux, category: process_creation}
detection:
  copied:
    Program: touch
    Args: [-r, -ar, -mr, -amr, -acmr, -camr, -cr, --reference*]
  chosen:
    Program: touch
    Args: [-t, -d, -at, -mt, -amt, -ad, -md, -amd, --date*]
    Options: [-a, -m]
  system_file:
    Program: touch
    Args: [-t, -d, --date*]
    Paths|startswith: [/etc/, /usr/, /bin/, /opt/, /var/, /root/]
  clock:
    - Program: date
      Args|cased: [-s, --set, --set=*]
    - Program: date
      CommandLine|re: '^\S+ \d{8,12}$'
    - Program: timedatectl
      Args: set-time
  condition: 1 of them
falsepositives:
  - Reproducible builds, and tests of code that compares times.
next_steps: Compare the file with the image's.
tests:
  - {name: from another file, match: true, command: 'touch -r /bin/ls /tmp/x'}
  - {name: made, match: false, command: 'touch notes.txt'}
