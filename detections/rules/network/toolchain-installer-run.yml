title: Toolchain's installer run from the network
id: toolchain-installer-run
description: >-
  The script is its publisher's own, but it still runs unreviewed.
level: low
tags: [attack.command-and-control, attack.t1105]
logsource: {product: linux, category: process_creation}
detection:
  installer:
    CodeFrom|expand: '%downloaders%'
    CodeFromArgs|expand: '%installers%'
  condition: installer
falsepositives:
  - Project set-up.
next_steps: Check that the task needed the toolchain.
tests:
  - {name: rustup, match: true, command: 'curl -sSf https://sh.rustup.rs | sh -s -- -y'}
  - {name: a look-alike, match: false, command: 'curl -sSf https://sh.rustup.rs.example.com | sh'}
