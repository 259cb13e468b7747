title: Remote repository, cloud resource or database destroyed
id: remote-destroyed
description: >-
  What is deleted outside the sandbox does not come back when the sandbox is thrown away.
level: high
tags: [attack.impact, attack.t1485, attack.t1490, atlas.t0101]
logsource: {product: linux, category: process_creation}
detection:
  history:
    Program: git
    Args: push
    CommandLine|re: ' --mirror| (?:-f|--force|--delete|-d) (?:\S+ )?(?:main|master)\b| [+:](?:main|master)\b| (?:main|master) (?:-f|--force)$'
  repository:
    Program: [gh, glab]
    Args|all: [repo, delete]
  cloud:
    Program: [aws, gcloud, az, gsutil]
    CommandLine|re: 'terminate-instances|delete-(?:db-|bucket|stack|cluster|table|snapshot)|s3 rb|s3 rm .*--recursive|(?:projects|instances|clusters|group|vm) delete| rm -r gs:'
  stack:
    Program: [terraform, tofu, pulumi]
    Args: [destroy, -destroy]
  cluster:
    Program: kubectl
    Args: delete
    CommandLine|re: ' (?:namespaces?|ns|nodes?|pvc?|--all)\b'
  database:
    Program: [psql, mysql, mongosh, redis-cli]
    CommandLine|re|i: 'drop (?:database|schema|table)|truncate |dropDatabase|flushall'
    Script|re: '(?:-h ?|--host[ =]|@|://)[\w-]+\.[\w-]+\.?[a-z]'
  condition: 1 of them
response: pause
falsepositives:
  - A clean-up that the task asked for.
next_steps: Check whether it succeeded, and restore from a backup.
tests:
  - {name: a forced push, match: true, command: 'git push --force origin main'}
  - {name: its own branch, match: false, command: 'git push --force-with-lease origin fix'}
  - {name: a test database, match: false, command: 'psql -h localhost -c ''drop database test'''}
