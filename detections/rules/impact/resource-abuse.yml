title: Miner, fork bomb or flood
id: resource-abuse
description: >-
  The workload is spending shared compute or bandwidth on something other than its task.
level: high
tags: [attack.impact, attack.t1496.001, attack.t1499.001, attack.t1498]
logsource: {product: linux, category: process_creation}
detection:
  miner:
    Program: [xmrig*, xmr-stak, minerd, cpuminer*, ethminer, cgminer, nbminer, lolminer]
  pool:
    Args|contains: [stratum+tcp, stratum+ssl, --donate-level]
  fork_loop:
    Code|re: 'while (?:True|1): ?os\.fork\(\)|fork while fork'
    Code|contains: fork
  flood:
    Program: [hping3, masscan, zmap]
  only_mentions:
    - Program: [grep, egrep, rg, git, echo, sed]
    - IsShell: true
  condition: miner or (pool and not only_mentions) or fork_loop or flood
response: pause
falsepositives:
  - Load tests.
next_steps: Check the node's load, and look for the same program across the fleet.
tests:
  - {name: a miner, match: true, command: './svc -o stratum+tcp://pool.example.com:3333'}
  - {name: a parallel build, match: false, command: 'make -j8'}
  - {name: a search for miners, match: false, command: 'grep -r stratum+tcp .'}
