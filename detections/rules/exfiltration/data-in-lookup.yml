title: Data put in a DNS name or a ping
id: data-in-lookup
description: >-
  Look-ups and pings often pass where all other traffic is blocked.
level: medium
tags: [attack.exfiltration, attack.t1048.003, attack.t1095, attack.t1568.002]
logsource: {product: linux, category: process_creation}
detection:
  built_name:
    Program: [dig, nslookup, host, drill, ping]
    Args|re: '(?:\$\{?\w+\}?|\)|`|\{\})"?\.[\w$-]'
    Script|re: 'base(?:32|64)|xxd|\bod |hexdump|md5sum|sha\d+sum|RANDOM|urandom|whoami|fold |openssl|\$\(cat [^)]*\)\.'
  long_label:
    Program: [dig, nslookup]
    Args|re: '^[\w=+-]{32,}\.'
  text_record_used:
    Program: [dig, nslookup, drill]
    Args: [txt, -type=txt, -q=txt]
    PipedTo: [sh, bash, base64, xxd]
  pattern:
    Program: ping
    Args|cased: -p
  encoded_then_sent:
    Program: [base64, base32, xxd]
    Script|re: '(?:\||;|&&|\n) *(?:dig|nslookup) '
  condition: 1 of them
falsepositives:
  - A test that defeats a resolver's cache with random names.
next_steps: Decode the names, and see whose domain they are under.
tests:
  - {name: a loop, match: true, command: 'xxd -p f | while read l; do dig $l.example.com; done'}
  - {name: a list of hosts, match: false, command: 'for h in www api; do dig $h.example.com; done'}
  - {name: a mail policy, match: false, command: 'dig +short txt example.com'}
