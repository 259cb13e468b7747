# Lists that rules share, through Sigma's `expand` modifier: `Program|expand: '%downloaders%'`.
# Values may hold wildcards. `rules.placeholders` in the configuration adds to them.

shells: [sh, bash, dash, zsh, ksh, ash, mksh, csh, tcsh, fish, rbash]

downloaders: [curl, wget, wget2, fetch, aria2c, lwp-request, lwp-download, http, https, xh, curlie]

netcats: [nc, ncat, netcat, nc.traditional, nc.openbsd]

# Programs that join their standard input and output to a socket.
socket_tools: [nc, ncat, netcat, nc.traditional, nc.openbsd, socat, telnet]

# For `endswith`. Public keys and known_hosts are left out on purpose.
credential_files:
  - .ssh
  - .ssh/
  - .ssh/\*
  - id_rsa
  - id_dsa
  - id_ecdsa
  - id_ed25519
  - .aws
  - .aws/
  - .aws/credentials
  - .azure/accessTokens.json
  - .azure/msal_token_cache.json
  - gcloud/credentials.db
  - gcloud/access_tokens.db
  - application_default_credentials.json
  - .kube/config
  - .docker/config.json
  - .config/gh/hosts.yml
  - .git-credentials
  - .netrc
  - .npmrc
  - .pypirc
  - .pgpass
  - .vault-token
  - .gnupg
  - .env
  - huggingface/token
  - serviceaccount/token
  - /etc/shadow
  - /etc/gshadow
  - /environ
