title: Certificate authority added
id: trust-store-changed
description: >-
  Whoever holds the authority's key can read and change the workload's TLS traffic.
level: medium
tags: [attack.defense-evasion, attack.t1553.004]
logsource: {product: linux, category: process_creation}
detection:
  file:
    Modifies|contains: [/usr/local/share/ca-certificates, /usr/share/ca-certificates, /etc/pki/ca-trust,
      /etc/ssl/certs/, /etc/pki/tls/certs]
  anchor:
    Program: trust
    Args: anchor
  rebuilt:
    Program: [update-ca-trust, certctl]
  condition: 1 of them
falsepositives:
  - Installing a company's proxy certificate.
next_steps: Find out where the certificate came from.
tests:
  - {name: copied in, match: true, command: 'cp root.crt /usr/local/share/ca-certificates/'}
  - {name: refreshed, match: false, command: 'update-ca-certificates'}
