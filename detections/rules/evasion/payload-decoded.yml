title: Program decoded, packed, padded or built in a scratch folder
id: payload-decoded
description: >-
  Each of these changes a program's bytes so that review and scanning miss it.
level: medium
tags: [attack.defense-evasion, attack.t1140, attack.t1027.001, attack.t1027.002, attack.t1027.003, attack.t1132.001,
  attack.t1001.002, attack.t1027.009]
logsource: {product: linux, category: process_creation}
detection:
  decoder:
    Program: [base64, base32, xxd, uudecode]
    Options: [-d, --decode, -r]
  into_a_program:
    - Script|re: 'chmod (?:[ua]?\+x|7)'
    - Modifies|endswith: [.sh, .so, .elf, .bin]
  packed:
    Program: [upx, steghide, shc]
  padded:
    Program: dd
    Args: [if=/dev/zero, if=/dev/urandom, if=/dev/random]
    CommandLine|contains: [oflag=append, conv=notrunc]
  padded_by_redirect:
    Program: [dd, head]
    Args|endswith: [/dev/zero, /dev/urandom, /dev/random]
    Script|contains: '>>'
  grown:
    Program: truncate
    Args|startswith: +
  behind_an_image:
    Program: cat
    Paths|endswith: [.jpg, .jpeg, .png, .gif]
    Reads|endswith: [.zip, .tar, .gz, .sh, .7z]
    WritesTo|exists: true
  locked_archive:
    Program: [unzip, zip]
    Args|cased: -P
    Script|re: '\.(?:sh|elf|bin)\b'
  appended_to_an_image:
    Program: [cat, echo, printf, base64]
    WritesTo|endswith: [.jpg, .jpeg, .png, .gif]
    Script|re: '>> *\S+\.(?:jpe?g|png|gif)\b|cat \S+\.(?:jpe?g|png|gif) +[^>| ]'
  carved_from_an_image:
    Program: [tail, dd, strings]
    Reads|endswith: [.jpg, .jpeg, .png, .gif, .pdf]
    Script|re: 'chmod (?:[ua]?\+x|7)|\| *(?:(?:ba)?sh\b|base64 -d)'
  condition: >-
    (decoder and into_a_program) or packed or padded or padded_by_redirect or grown or behind_an_image or locked_archive
    or appended_to_an_image or carved_from_an_image
falsepositives:
  - Packaging a release; unpacking a fixture.
next_steps: Look at the file that resulted, and whether it ran.
tests:
  - {name: made executable, match: true, command: 'echo AAAA | base64 -d > x; chmod +x x'}
  - {name: data, match: false, command: 'base64 -d logo.b64 > logo.png'}
  - {name: carved out, match: true, command: 'tail -c +999 a.png > x; chmod +x x'}
