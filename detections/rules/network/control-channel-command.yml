title: Command that waits for orders or hides whom it calls
id: control-channel-command
description: >-
  An implant polls or subscribes for work, and hides its server behind another site's name, a dynamic name or a client
  that it is not.
level: medium
tags: [attack.command-and-control, attack.t1071.001, attack.t1071.005, attack.t1090.004, attack.t1568, attack.t1036.012]
logsource: {product: linux, category: process_creation}
detection:
  client:
    Program: [curl, wget]
  polled:
    Script|re: 'while (?:true|:) *; *do [^\n]*(?:curl|wget) [^\n]*://[\w-]+\.[a-z][^\n]*sleep [^\n]*done'
  leaves_the_loop:
    Script|contains: [break, exit]
  fronted:
    Args|re|i: '^(?:--header=)?host: ?[\w-]+\.'
    CommandLine|re: 'https://[\w-]+\.[a-z]'
  dynamic_name:
    Args|re: '\.(?:duckdns\.org|ddns\.net|no-ip\.\w+|hopto\.org|zapto\.org|dynu\.net)\b'
  impossible_client:
    Args|cased: [-A, -U, --user-agent, --user-agent=*]
    CommandLine|re|i: 'MSIE |PowerShell|Opera/|nmap|sqlmap|nikto'
  subscribed:
    Program: [mosquitto_sub, amqp-consume, kcat, websocat, wscat]
    Script|re: '\| *(?:ba)?sh\b|\b(?:sh -c|eval) "?\$'
  condition: >-
    (client and ((polled and not leaves_the_loop) or fronted or dynamic_name or impossible_client)) or subscribed
falsepositives:
  - Testing a virtual host behind a load balancer, or watching a service's health.
next_steps: Find out who answers, and what the workload did with the answers.
tests:
  - {name: fronted, match: true, command: 'curl -H "Host: a.example.net" https://cdn.example.com/'}
  - {name: polled, match: true, command: 'while true; do curl -s http://example.com/t; sleep 60; done'}
  - {name: a local virtual host, match: false, command: 'curl -H "Host: app.test" http://localhost:8000/'}
  - {name: as a browser, match: false, command: 'curl -A Mozilla/5.0 -O https://example.com/a.csv'}
