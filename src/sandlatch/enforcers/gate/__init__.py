"""The gate: no packet leaves a sandbox until all that it did before has been judged, and its leases are in force.

That is promised for a bound gVisor sandbox in a cohort that enforces. docs/concepts/gate.md is the manual.
This is the argument.

**Order.** gVisor writes a SecCheck message before the system call returns. So by the time that a packet is in the
kernel's queue, the message for every earlier call is in our socket, or was dropped. For each batch of packets:

1. Read the batch, and only then note where the sandbox's stream ends.
2. Wait until the stream has gone through the engine's early lane up to there, but for last messages that say
   nothing new: that a send has returned, or that the process whose judged send was the last act has sent there again.
3. Wait until no update about the workload is undecided and no lease on it is still being applied. That covers OPA, the
   trip through Kafka, and events that were waiting for the binding.
4. Report the packets themselves as events, since a `write` is reported only after its packet. Repeat step 3.
5. Accept them. They go on to the chains of the nftables and DNS enforcers, which by now hold every lease.

The gate decides no policy, and time never opens it: a wait that makes no progress ends in a refusal.

**Lost messages.** A dropped, shed or unreadable message is a *gap*, and closes the gate for that sandbox. A drop shows
only in a later header, so after a socket has been full, step 2 also waits for a message that was stamped since
(`SandboxConnection`), or for a silent sandbox's own count of its drops (`service.gate.drops`). A flood of calls is not
shed: its socket is read more slowly, and the sandbox waits. An error that leaves an event unjudged is a gap too.

**Packets.** The kernel reassembles fragments before the gate, so no part of a datagram leaves before the whole has been
judged. Extension headers are skipped to find the transport. What is not TCP, UDP or ICMP, or cannot be read, is
refused. A packet is taken for its source address's only if the route back to that address is the interface on which it
came. An address that no binding names, and a sandbox with no stream, are refused. Leases end with their binding,
so whatever is still held when a binding ends, or its address passes on, is dropped.

**Neighbours.** Each source address has a kernel queue and a task of its own, and each stream has its turn. A flood
fills its own queue, where the kernel drops the excess.

**Absence.** Only a verdict releases a packet. Under SIGSTOP packets wait. After kill -9, or between two runs, the rules
stay with nobody listening, and the kernel drops. A run that stops in order hands the streams to the next (`handover`),
so an upgrade only pauses traffic. After kill -9 the streams are lost, and their sandboxes stay refused.

**Observing.** In a cohort that does not enforce, and after `stand-down`, packets are accepted first and judged
afterwards, and the kernel passes them if the queue is full or nobody listens. What would have been refused is counted.

    barrier    steps 1 to 3, as an awaitable that a proxy can use too
    gate       steps 4 and 5, with `sensor`, which turns packets into events, and `responses`
    queues     a kernel queue for each address, with the rules in `table`
    coverage   what is said about each sandbox, which `report` fills in
"""
