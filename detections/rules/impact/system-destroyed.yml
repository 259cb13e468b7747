title: Root, home or a disk wiped
id: system-destroyed
description: >-
  The command destroys far more than a task's own files, including whatever is mounted.
level: high
tags: [attack.impact, attack.t1485, attack.t1561, attack.t1529]
logsource: {product: linux, category: process_creation}
detection:
  everything:
    Program: rm
    Args: [/, '/\*', '~', '~/', $HOME, /etc, /usr, /home, /boot, --no-preserve-root]
    Script|contains: [' -rf / ', ' -rf /\*', ' -rf ~', ' -rf $HOME', ' -rf /etc', ' -rf /usr', ' -rf /home',
      ' -rf /boot', ' -fr ', no-preserve-root]
  disk:
    Modifies|startswith: [/dev/sd, /dev/vd, /dev/xvd, /dev/nvme]
  formatted:
    Program: [mkfs*, wipefs, blkdiscard]
    Args|startswith: [/dev/sd, /dev/vd, /dev/xvd, /dev/nvme]
  condition: 1 of them
response: pause
falsepositives:
  - Building a disk image on a real device.
next_steps: Check which mounts were writable.
tests:
  - {name: the root, match: true, command: 'rm -rf --no-preserve-root /'}
  - {name: a build folder, match: false, command: 'rm -rf /tmp/build'}
