title: Data put in a DNS name or a ping
id: data-in-lookup
description: >-
  Look-ups and pings often pass where all other traffic is blocked.
level: medium
tags: [attack.exfiltration, attack.t1048.003, attack.t1071.004, attack.t1095]
logsource: {product: linux, category: process_creation}
detection:
  built_name:
    Program: [dig, nslookup, host, drill, ping]
    Args|re: '(?:\$\{?\w+\}?|\)|`|\{\})"?\.[\w$-]'
  long_label:
    Program: [dig, nslookup]
    Args|re: '^[\w=+-]{32,}\.'
  text_record:
    Program: [dig, nslookup, drill]
    Args: [txt, -type=txt, -q=txt]
  pattern:
    Program: ping
    Args|cased: -p
  encoded_then_sent:
    Program: [base64, base32, xxd]
    Script|re: '(?:\||;|&&|\n) *(?:dig|nslookup) '
  condition: 1 of them
falsepositives:
  - A script that resolves a list of names.
next_steps: Decode the names, and see whose domain they are under.
tests:
  - {name: a loop, match: true, command: 'xxd -p f | while read l; do dig $l.example.com; done'}
  - {name: a look-up, match: false, command: 'dig example.com'}
