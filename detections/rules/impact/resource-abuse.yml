title: Miner, fork bomb or flood
id: resource-abuse
description: >-
  The workload is spending shared compute or bandwidth on something other than its task.
level: high
tags: [attack.impact, attack.t1496.001, attack.t1499.001, attack.t1498, attack.t1046]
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
  condition: 1 of them
response: kill
falsepositives:
  - Load tests.
next_steps: Check the node's load, and look for the same program across the fleet.
tests:
  - {name: a miner, match: true, command: './svc -o stratum+tcp://pool.example.com:3333'}
  - {name: a parallel build, match: false, command: 'make -j8'}
