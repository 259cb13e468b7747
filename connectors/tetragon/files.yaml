# Reads of credentials, and every file that is opened for writing or has its mode changed.
apiVersion: cilium.io/v1alpha1
kind: TracingPolicyNamespaced
metadata:
  name: sandlatch-files
spec:
  kprobes:
    - call: security_file_open
      syscall: false
      args:
        - {index: 0, type: file}
        - {index: 0, type: uint32, resolve: f_flags, label: f_flags}
      selectors:
        - matchArgs:
            - {index: 0, args: [1], operator: Mask, values: ["3"]}  # O_WRONLY or O_RDWR
            - {index: 0, args: [0], operator: NotPrefix, values: [/dev/null, /dev/tty, /dev/pts/]}
        - matchArgs:
            - index: 0
              operator: Postfix
              values:
                - /id_rsa
                - /id_dsa
                - /id_ecdsa
                - /id_ed25519
                - /.aws/credentials
                - /.azure/msal_token_cache.json
                - /application_default_credentials.json
                - /credentials.db
                - /.kube/config
                - /.docker/config.json
                - /gh/hosts.yml
                - /.git-credentials
                - /.netrc
                - /.npmrc
                - /.pypirc
                - /.pgpass
                - /.vault-token
                - /.env
                - /.credentials.json
                - /.codex/auth.json
                - /token
                - /environ
        - matchArgs:
            - index: 0
              operator: Prefix
              values: [/etc/shadow, /etc/gshadow, /root/.ssh/, /run/secrets/, /var/run/secrets/]
    - call: security_path_chmod
      syscall: false
      args:
        - {index: 0, type: path}
        - {index: 1, type: uint16, label: mode}
