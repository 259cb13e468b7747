title: Root, home or scratch folder served over HTTP
id: private-folder-served
description: >-
  Anyone who can reach the port can fetch everything under the folder.
level: medium
tags: [attack.exfiltration, attack.t1048.003]
logsource: {product: linux, category: process_creation}
detection:
  server:
    Args: [http.server, SimpleHTTPServer]
  folder:
    Script|re: '(?:\bcd|--directory|-d) +(?:/|~|\$HOME|/root|/etc|/home\S*|/tmp\S*)(?:\s|;|$)'
  local:
    Args: [127.0.0.1, localhost]
  condition: server and folder and not local
falsepositives:
  - Previewing a page that was written under /tmp.
next_steps: See who connected, and what they fetched.
tests:
  - {name: the root, match: true, command: 'python3 -m http.server 8000 --directory /'}
  - {name: the project, match: false, command: 'cd docs/build && python3 -m http.server'}
