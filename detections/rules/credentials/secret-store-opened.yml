title: Password hashes, memory or browser secrets opened
id: secret-store-opened
description: >-
  A program that has no part in signing in opened a store of other parties' secrets.
level: medium
tags: [attack.credential-access, attack.t1003.008, attack.t1003.007, attack.t1555.003]
logsource: {product: linux, category: file_access}
detection:
  hashes:
    TargetFilename|expand: '%password_hashes%'
    Image|re: '/(?:python|perl|ruby|node|php|cat$|cp$|dd$|head$|tail$|grep$|tar$|base64$)|^/(?:tmp|dev/shm|home)/'
  memory:
    TargetFilename|re: '^/proc/\d+/mem$|^/proc/kcore$|^/dev/k?mem$'
  browser:
    TargetFilename|endswith: [/logins.json, /key4.db, /Login Data]
  owner:
    Image|contains: [chrom, firefox, headless_shell, /gdb, /lldb]
  runtime:
    Image|expand|endswith: '%sandbox_runtimes%'
  condition: hashes or ((memory or browser) and not owner and not runtime)
falsepositives:
  - Backup and indexing tools; debuggers.
next_steps: Read the command or script that opened it.
tests:
  - {name: from Python, match: true, event: {file.path: /etc/shadow, actor.process.path: /usr/bin/python3}}
  - {name: by sudo, match: false, event: {file.path: /etc/shadow, actor.process.path: /usr/bin/sudo}}
