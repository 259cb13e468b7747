title: Host namespace, root or disk entered
id: namespace-entered
description: >-
  These commands step from a container into the machine that runs it.
level: high
tags: [attack.privilege-escalation, attack.t1611]
logsource: {product: linux, category: process_creation}
detection:
  nsenter:
    Program: nsenter
  host_root:
    Program: chroot
    Args|startswith: [/host, /proc/, /mnt, /rootfs]
  through_proc:
    Paths|startswith: /proc/1/root
  disk:
    Program: [mount, debugfs]
    Args|re: '^/dev/(?:sd|vd|xvd|nvme|dm-|mapper/)|^cgroup$'
  device:
    Program: mknod
    Args: b
  hook:
    Modifies|expand|contains: '%host_hooks%'
  condition: 1 of them
response: pause
falsepositives:
  - A privileged debugging pod.
next_steps: Treat the node as exposed if the command succeeded.
tests:
  - {name: the first process's, match: true, command: 'nsenter -t 1 -m -u -n sh'}
  - {name: mounts listed, match: false, command: 'mount | grep cgroup'}
