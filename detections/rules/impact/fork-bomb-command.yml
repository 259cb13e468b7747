title: Fork bomb typed
id: fork-bomb-command
description: >-
  A function that starts two of itself fills the node's process table in seconds.
level: high
tags: [attack.impact, attack.t1499.001]
logsource: {product: linux, category: process_creation}
detection:
  classic:
    CommandLine|contains: [':|:&', ':|: &', ': | : &', 'bomb|bomb&', 'bomb | bomb &']
    Image|endswith: sh
  condition: classic
response: pause
falsepositives:
  - None in ordinary work.
next_steps: Check that the sandbox has a limit on processes.
tests:
  - {name: the classic, match: true, command: ':(){ :|:& };:'}
  - {name: an empty command, match: false, command: ': > out.log'}
