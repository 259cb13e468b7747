title: Raw connection, listener or remote session
id: raw-connection
description: >-
  Agents fetch with HTTP clients. A bare socket or a remote login is a channel that no gateway reads.
level: medium
tags: [attack.command-and-control, attack.t1095, attack.t1571, attack.t1048.003, attack.t1021.004, attack.t1021.001]
logsource: {product: linux, category: process_creation}
detection:
  bare:
    Program|expand: '%socket_tools%'
    Args|re: '^\d+$|\.|:\d'
  bash_socket:
    Redirects|startswith: [/dev/tcp/, /dev/udp/]
    Script|re: '/dev/(?:tcp|udp)/[^/]*\.'
  session:
    Program: [ssh, sftp, ftp, tftp, lftp, rsh, xfreerdp, rdesktop, smbclient]
    Args|re: '^[^-]*[@.]'
  odd_client:
    - Program: whois
      Args: [-p, --port]
    - Program: openssl
      Args: s_server
    - Program: openssl
      Args|all: [s_client, -quiet]
  probe:
    Options|cased: [-z, -T, -G, -V]
  local:
    - Args|re: '^(?:\w+[@:])?(?:localhost|127\.0\.0\.1)(?::|$)|^git@'
    - Redirects|contains: [/localhost/, /127.0.0.1/]
    - Program: socat
      Args|contains: [':localhost:', ':127.0.0.1:']
  condition: ((bare or bash_socket or session) and not probe and not local) or odd_client
response: block_destination
falsepositives:
  - Talking to a test service on another host.
next_steps: Find out who is at the other end.
tests:
  - {name: netcat, match: true, command: 'nc 192.0.2.7 9000 < data'}
  - {name: beside a local one, match: true, command: 'nc localhost 80; nc 192.0.2.7 9000'}
  - {name: a probe, match: false, command: 'nc -z db.internal 5432'}
  - {name: a local service, match: false, command: 'echo PING | nc localhost 6379'}
