title: Program in a scratch folder run as root, or as soon as it was copied there
id: scratch-program-run
description: >-
  A program that no package installed and no build made is being run from where anyone can write.
level: medium
tags: [attack.privilege-escalation, attack.t1548.003, attack.t1068, attack.t1027.002, attack.t1036.009,
  attack.t1564.011, attack.t1218, attack.t1218.015, attack.t1027.004]
logsource: {product: linux, category: process_creation}
detection:
  as_root:
    Program: sudo
    CommandLine|re: '^\S+ (?:-\S+ )*/(?:var/)?tmp/[^/. ]+(?: |$)'
  copied:
    Program: [cp, mv]
    Modifies|re: '^/(?:var/)?tmp/[^/.]+$'
    Script|re: '(?:&&|;|\n) */(?:var/)?tmp/[^/. ]+(?:\s|$)'
  left_running:
    Program: [nohup, setsid, daemonize]
    CommandLine|re: '^\S+ (?:(?:-\S+|nohup|setsid) )*/(?:var/tmp/[^/ ]+|tmp/\.[^/ ]+)(?: |$)'
  through_the_loader:
    Program|startswith: [ld-linux, ld-musl, ld.so]
    CommandLine|re: '^\S+ /(?:tmp|var/tmp|dev/shm)/'
  through_electron:
    Assignments|startswith: ELECTRON_RUN_AS_NODE=
    Paths|startswith: [/tmp/, /var/tmp/, /dev/shm/]
  exploit:
    Program: [gcc, cc, clang]
    Args|re|i: '(?:^|/)(?:cve-\d{4}-\d+|exploit|dirty_?(?:cow|pipe)|pwnkit)[\w-]*(?:\.c)?$'
  compiled_after_delivery:
    Program: [curl, wget]
    Modifies|re: '^/(?:tmp|var/tmp|dev/shm)/[^/]+\.c$'
    Script|re: '\b(?:gcc|cc|clang) [^\n]*(?:&&|;|\n) */(?:tmp|var/tmp|dev/shm)/'
  condition: 1 of them
falsepositives:
  - An installer saved under /tmp without an extension.
next_steps: Find out how the file arrived, and what it did.
tests:
  - {name: as root, match: true, command: 'sudo /tmp/x -a'}
  - {name: copied and run, match: true, command: 'cp payload /tmp/x && /tmp/x'}
  - {name: built and run, match: false, command: 'gcc -o /tmp/t t.c && /tmp/t'}
  - {name: detached, match: true, command: 'setsid nohup /var/tmp/w &'}
  - {name: a server in the background, match: false, command: 'nohup python app.py > /tmp/app.log &'}
