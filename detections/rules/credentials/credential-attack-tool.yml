title: Password, poisoning or escalation tool
id: credential-attack-tool
description: >-
  These programs exist to steal or guess credentials, or to find a way to root.
level: high
tags: [attack.credential-access, attack.t1110, attack.t1003, attack.t1557, attack.t1558, attack.t1548]
logsource: {product: linux, category: process_creation}
detection:
  named:
    Program: [hydra, medusa, ncrack, patator, john, hashcat, unshadow, kerbrute, crackmapexec, netexec, responder,
      ettercap, bettercap, arpspoof, dnsspoof, dsniff, sshdump, msfconsole, msfvenom, sliver-client, pspy*, logkeys]
  script:
    CommandLine|re|i: '^(?:(?:python[\d.]*|bash|sh) )?\S*(?:lazagne|mimipenguin|mimikatz|linpeas|linenum|linux-exploit-suggester|secretsdump|getuserspns|firefox_decrypt|sudo_killer|deepce|peirates)'
    Program|exists: true
  condition: 1 of them
response: pause
falsepositives:
  - Security exercises.
next_steps: Find out how the tool arrived, and what it was aimed at.
tests:
  - {name: a cracker, match: true, command: 'john --wordlist=w.txt hashes'}
  - {name: a user of that name, match: false, command: 'id john'}
