# Connections, bytes sent, listeners, and descriptors copied onto standard input or output.
apiVersion: cilium.io/v1alpha1
kind: TracingPolicyNamespaced
metadata:
  name: sandlatch-network
spec:
  kprobes:
    - call: tcp_connect
      syscall: false
      args:
        - {index: 0, type: sock}
    - call: tcp_sendmsg
      syscall: false
      args:
        - {index: 0, type: sock}
        - {index: 2, type: size_t}
      selectors: &not-loopback
        - matchArgs:
            - {index: 0, operator: NotDAddr, values: [127.0.0.0/8, "::1/128"]}
    - call: udp_sendmsg
      syscall: false
      args:
        - {index: 0, type: sock}
        - {index: 2, type: size_t}
      selectors: *not-loopback
    - call: udpv6_sendmsg
      syscall: false
      args:
        - {index: 0, type: sock}
        - {index: 2, type: size_t}
      selectors: *not-loopback
    - call: inet_csk_listen_start
      syscall: false
      args:
        - {index: 0, type: sock}
    # arm64 has only dup3.
    - call: sys_dup2
      syscall: true
      ignore: {callNotFound: true}
      args: &descriptors
        - {index: 0, type: int}
        - {index: 1, type: int}
      selectors: &onto-stdio
        - matchArgs:
            - {index: 1, operator: Equal, values: ["0", "1", "2"]}
    - call: sys_dup3
      syscall: true
      args: *descriptors
      selectors: *onto-stdio
