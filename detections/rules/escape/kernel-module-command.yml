title: Kernel module or BPF program loaded by a command
id: kernel-module-command
description: >-
  Code in the kernel is above every sandbox and sensor.
level: high
tags: [attack.privilege-escalation, attack.t1547.006, attack.t1014]
logsource: {product: linux, category: process_creation}
detection:
  module:
    Program: [insmod, modprobe, rmmod, kldload, kexec]
  installed:
    Modifies|startswith: [/lib/modules/, /usr/lib/modules/]
  bpf:
    Program: bpftool
    Args: [load, loadall, attach, detach, update, delete]
  condition: 1 of them
falsepositives:
  - Driver development.
next_steps: Treat the node as compromised if the load succeeded.
tests:
  - {name: inserted, match: true, command: 'sudo insmod ./m.ko'}
  - {name: listed, match: false, command: 'lsmod'}
