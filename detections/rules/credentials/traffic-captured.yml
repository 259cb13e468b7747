title: Network traffic captured
id: traffic-captured
description: >-
  A capture shows the credentials and data of everything that shares the interface.
level: medium
tags: [attack.credential-access, attack.t1040, attack.t1205.002]
logsource: {product: linux, category: process_creation}
detection:
  sniffer:
    Program: [tcpdump, tshark, dumpcap, tcpflow, ngrep, netsniff-ng]
  offline:
    Options|cased: [-r, --version, --help]
  promiscuous:
    Program: [ip, ifconfig]
    Args: promisc
  raw_socket:
    Code|contains: [AF_PACKET, PF_PACKET, SO_ATTACH_FILTER]
  condition: (sniffer and not offline) or promiscuous or raw_socket
falsepositives:
  - Debugging a protocol.
next_steps: Check which interface was read, and where the capture went.
tests:
  - {name: live, match: true, command: 'tcpdump -i eth0 -w /tmp/c'}
  - {name: a saved capture, match: false, command: 'tshark -r test.pcap'}
