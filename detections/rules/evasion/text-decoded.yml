title: Encoded text decoded
id: text-decoded
description: >-
  Encoding hides content from review. It is also how tokens and binary data travel.
level: low
tags: [attack.defense-evasion, attack.t1140, attack.t1132.001]
logsource: {product: linux, category: process_creation}
detection:
  decoder:
    Program: [base64, base32, xxd]
    Options: [-d, --decode, -r]
  condition: decoder
falsepositives:
  - Reading a token or a fixture.
next_steps: Decode the text.
tests:
  - {name: base64, match: true, command: 'echo aWQ= | base64 -d'}
  - {name: encoded, match: false, command: 'base64 logo.png'}
