title: Command added to a shell profile
id: shell-profile-runs-command
description: >-
  What was added does more than set up an environment, and will run in every later shell.
level: medium
tags: [attack.persistence, attack.t1546.004, attack.t1546.005]
logsource: {product: linux, category: process_creation}
detection:
  file:
    Modifies|expand|contains: '%shell_profiles%'
  known_text:
    - Program: [echo, printf]
    - Stdin|exists: true
  sets_up:
    Script|re: '\b(?:export|source|alias|eval|activate|conda|nvm|[a-z]+env|PATH|ulimit|umask|cd)\b|[A-Z_]{3}=|["'' ]\. '
  reaches_out:
    - Args|re: '\b(?:curl|wget|nc|nohup|trap|base64)\b|/dev/tcp/|/dev/shm/|LD_PRELOAD|HIST[A-Z]+='
    - Stdin|re: '\b(?:curl|wget|nc|nohup|trap|base64)\b|/dev/tcp/|/dev/shm/|LD_PRELOAD|HIST[A-Z]+='
  condition: file and known_text and (reaches_out or not sets_up)
falsepositives:
  - A greeting or a helper function.
next_steps: Read the lines that were added.
tests:
  - {name: a program, match: true, command: 'echo ''/tmp/.x &'' >> ~/.bash_profile'}
  - {name: a path, match: false, command: 'echo ''export PATH=$PATH:/opt/bin'' >> ~/.bashrc'}
