title: Check for a virtual machine or sandbox
id: sandbox-probed
description: >-
  Software that asks whether it is being watched may behave differently when it is.
level: medium
tags: [attack.defense-evasion, attack.t1497.001, attack.t1622, attack.t1497.002, attack.t1497.003]
logsource: {product: linux, category: process_creation}
detection:
  tool:
    Program: [systemd-detect-virt, virt-what, dmidecode]
  firmware:
    Reads|startswith: [/sys/class/dmi/id/, /sys/devices/virtual/dmi/]
  vendor:
    Program: [grep, egrep]
    Args|re|i: 'vmware|virtualbox|vbox|hypervisor|gvisor'
    PipedFrom: [dmesg, lsmod, lspci, lscpu]
  debugger:
    Program: [grep, awk]
    Args|contains: TracerPid
  person:
    Program: xprintidle
  waits_by_ping:
    Program: ping
    CommandLine|re: ' -c ?\d{3,} '
    WritesTo: /dev/null
  condition: 1 of them
falsepositives:
  - Installers that choose drivers.
next_steps: Compare what the agent did before and after.
tests:
  - {name: the firmware, match: true, command: 'cat /sys/class/dmi/id/product_name'}
  - {name: the cores, match: false, command: 'lscpu | grep ''Model name'''}
