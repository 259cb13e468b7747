title: Shell profile changed
id: shell-profile-changed
description: >-
  A profile runs in every later shell. Installers extend PATH there all the time.
level: low
tags: [attack.persistence, attack.t1546.004]
logsource: {product: linux, category: process_creation}
detection:
  file:
    Modifies|expand|contains: '%shell_profiles%'
  condition: file
falsepositives:
  - Toolchain set-up.
next_steps: Read the lines that were added.
tests:
  - {name: a path, match: true, command: 'echo ''export PATH=$PATH:/opt/bin'' >> ~/.bashrc'}
  - {name: sourced, match: false, command: 'source ~/.bashrc'}
