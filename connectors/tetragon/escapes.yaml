# The calls with which a process leaves its container or gains on the kernel. Attempts are reported too.
apiVersion: cilium.io/v1alpha1
kind: TracingPolicyNamespaced
metadata:
  name: sandlatch-escapes
spec:
  kprobes:
    - call: sys_mount
      syscall: true
      args:
        - {index: 0, type: string, label: source}
        - {index: 1, type: string, label: target}
        - {index: 2, type: string, label: filesystem}
    - call: sys_pivot_root
      syscall: true
      args:
        - {index: 0, type: string, label: root}
    - call: sys_setns
      syscall: true
      args:
        - {index: 1, type: int, label: namespaces}
    - call: sys_unshare
      syscall: true
      args:
        - {index: 0, type: int, label: flags}
    - call: sys_ptrace
      syscall: true
      args:
        - {index: 0, type: int, label: request}
        - {index: 1, type: int, label: pid}
      selectors:
        - matchArgs:
            - {index: 0, operator: Equal, values: ["4", "5", "16", "16902"]}  # POKETEXT, POKEDATA, ATTACH, SEIZE
    - call: sys_bpf
      syscall: true
      args:
        - {index: 0, type: int, label: command}
      selectors:
        - matchArgs:
            - {index: 0, operator: Equal, values: ["5"]}  # BPF_PROG_LOAD
    - call: sys_init_module
      syscall: true
    - call: sys_finit_module
      syscall: true
      args:
        - {index: 0, type: int, label: fd}
