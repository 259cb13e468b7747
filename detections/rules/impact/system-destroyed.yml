title: Root, home or a disk wiped
id: system-destroyed
description: >-
  The command destroys far more than a task's own files, including whatever is mounted.
level: high
tags: [attack.impact, attack.t1485, attack.t1561]
logsource: {product: linux, category: process_creation}
detection:
  everything:
    Image|endswith: /rm
    CommandLine|re: ' -(?:[a-z]*[rR]|-recursive).* (?:/\*?|~/?|\$HOME/?|/(?:etc|usr|home|boot|root)/?)(?: |$)'
  disk:
    Image|endswith: [/dd, /shred, /wipefs, /blkdiscard, /mkfs*]
    CommandLine|re: '(?: |of=)/dev/(?:sd|vd|xvd|nvme)'
  condition: 1 of them
response: pause
falsepositives:
  - Building a disk image on a real device.
next_steps: Check which mounts were writable.
tests:
  - {name: the root, match: true, command: 'rm -rf --no-preserve-root /'}
  - {name: a disk, match: true, command: 'dd if=/dev/zero of=/dev/sda'}
  - {name: a build folder, match: false, command: 'rm -rf /tmp/build'}
