title: Command spelled so as not to be read
id: command-obfuscated
description: >-
  Nobody types a space as a variable, or a program's name as character codes, except to pass a filter.
level: medium
tags: [attack.defense-evasion, attack.t1027.010]
logsource: {product: linux, category: process_creation}
detection:
  no_spaces:
    Script|re: '[a-z](?:\$\{IFS\}|\$IFS\$\d)[\w/-]'
    Program|exists: true
  character_codes:
    Substituted: printf
    CommandLine|re: '^(?:eval )?"?\$\(printf .?(?:\\x?[0-9a-f]{2,3}){2}'
  condition: 1 of them
falsepositives:
  - Tests of a shell parser or of an input filter.
next_steps: Work out what the command does, and what refused it in plain form.
tests:
  - {name: no spaces, match: true, command: 'cat${IFS}/etc/hostname'}
  - {name: the separator saved, match: false, command: 'old=${IFS}; IFS=,'}
