title: Namespace made or mount changed
id: namespace-created
description: >-
  A user namespace gives the capabilities that most kernel exploits need, and a mount can cover or unlock files.
level: medium
tags: [attack.privilege-escalation, attack.t1611, attack.t1564.013]
logsource: {product: linux, category: process_creation}
detection:
  user_namespace:
    Program: unshare
    Options|cased: [-U, -r, -m, --user, --map-root-user, --mount]
  mount:
    Program: mount
    CommandLine|re: 'remount|bind| -B | /proc/'
  pivot:
    Program: pivot_root
  condition: 1 of them
falsepositives:
  - Rootless builds; tests that cut off their own network.
next_steps: See what ran inside it.
tests:
  - {name: a process hidden, match: true, command: 'mount -o bind /tmp/e /proc/42'}
  - {name: no network, match: false, command: 'unshare -n pytest'}
