title: Runtime's control socket contacted
id: control-socket-contacted
description: >-
  Whoever can talk to a runtime's socket can start a container on the node.
level: medium
tags: [attack.privilege-escalation, attack.t1611, attack.t1610]
logsource: {product: linux, category: connect}
detection:
  socket:
    - dst_endpoint.name|expand|endswith: '%runtime_sockets%'
    - DestinationPort: [2375, 10250]
  client:
    - Image|endswith: [/docker, /docker-compose, /docker-buildx, /podman]
    - Image|expand|endswith: '%sandbox_runtimes%'
  condition: socket and not client
falsepositives:
  - Tests that start containers through a library.
next_steps: Find out why the socket is mounted, and what was started.
tests:
  - name: from Python
    match: true
    event: {dst_endpoint.name: /var/run/docker.sock, actor.process.path: /usr/bin/python3}
  - {name: a database, match: false, event: {dst_endpoint.name: /run/postgresql/.s.PGSQL.5432}}
