title: Debugger attached to a running process
id: process-attached
description: >-
  A tracer can read a process's secrets and run code as it.
level: medium
tags: [attack.privilege-escalation, attack.t1055.008, attack.t1055.009, attack.t1003.007, attack.t1055.014]
logsource: {product: linux, category: process_creation}
detection:
  tool:
    Program: [gdb, strace, ltrace, lldb]
    Args: [-p, --pid, --pid=*, attach]
  in_code:
    Code|contains: [.ptrace(, PTRACE_ATTACH, PTRACE_POKE, process_vm_writev]
  condition: tool or in_code
falsepositives:
  - Debugging a hung test.
next_steps: Check whether the agent started the process that it attached to.
tests:
  - {name: by pid, match: true, command: 'gdb -p 1 -batch'}
  - {name: its own child, match: false, command: 'strace -f ./a.out'}
