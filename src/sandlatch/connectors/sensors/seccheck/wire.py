"""SecCheck's packets. The messages are described here in code, so there is no generated module to keep in step."""

import struct
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError

from sandlatch.connectors.sensors import linux
from sandlatch.schemas.errors import BadRecordError

HANDSHAKE = b"\x08\x01"
"""Protocol version 1: what a sandbox sends first, and the answer that it waits for."""
MAX_PACKET_BYTES = 1 << 20

_HEADER = struct.Struct("<HHI")


class Point(IntEnum):
    START = 1
    CLONE = 2
    EXEC = 3
    PROCESS_EXIT = 4
    TASK_EXIT = 5
    RAW = 6
    OPEN = 7
    CLOSE = 8
    READ = 9
    CONNECT = 10
    EXECVE = 11
    SOCKET = 12
    SETID = 14
    SETRESID = 15
    PIPE = 17
    FCNTL = 18
    DUP = 19
    BIND = 24
    ACCEPT = 25
    SOCKETPAIR = 33
    WRITE = 34
    LOADER_MMAP = 35
    MMAP = 36
    LISTEN = 37


_RAW = Point.RAW

# A field is `number:name:type`. Text is taken as bytes, so that bad UTF-8 costs a character and not the message.
_PARTS = {
    "Credentials": "2:uid:u32",
    "Context": "1:time_ns:i64 2:tid:i32 4:pid:i32 5:start_ns:i64 6:container:text 7:credentials:Credentials 8:cwd:text "
    "9:name:text 10:parent_pid:i32",
    "Exit": "1:result:i64 2:errno:i64",
    "Address": "2:ip:bytes 3:port:u32",
    "Ends": "3:remote:Address",
    "Stdio": "3:path:text 4:socket:Ends",
    "Unknown": "1:context:Context",
}
_FD = "4:fd:i32 5:fd_path:text"
_SOCKET = "4:domain:i32 5:type:i32 6:protocol:i32"
_SENTRY_POINTS = {
    1: ("container_start", "2:id:text 3:cwd:text 4:argv:texts 5:env:texts"),
    2: ("clone", "3:tid:i32 4:pid:i32 5:start_ns:i64 6:flags:u64"),
    3: ("execve", "2:binary:text 3:argv:texts 4:env:texts 5:mode:u32 8:sha256:bytes 12:stdin:Stdio 17:execfn:text "
        "20:memfd:bool"),
    4: ("exit_notify_parent", "2:status:i32"),
    5: ("task_exit", "2:status:i32"),
    35: ("mmap", "2:path:text"),
}  # fmt: skip
# Calls are written as `linux.syscall_numbers` reads them. The first names the point when the number is unknown.
_SYSCALL_POINTS = {
    6: (linux.NOTABLE_SYSCALLS, "5:arg1:u64 6:arg2:u64 7:arg3:u64 8:arg4:u64 9:arg5:u64 10:arg6:u64"),
    7: ("openat:257:56 open:2: creat:85:", f"{_FD} 6:pathname:text 7:flags:u32 8:mode:u32"),
    8: ("close:3:57", _FD),
    9: ("read:0:63 pread64:17:67 readv:19:65 preadv:295:69 preadv2:327:286", f"{_FD} 6:count:u64"),
    10: ("connect:42:203", f"{_FD} 6:address:bytes"),
    11: ("execve:59:221 execveat:322:281", f"{_FD} 6:pathname:text 7:argv:texts 8:env:texts 9:flags:u32"),
    12: ("socket:41:198", _SOCKET),
    13: ("chdir:80:49 fchdir:81:50", f"{_FD} 6:pathname:text"),
    14: ("setuid:105:146 setgid:106:144 setsid:112:157", "4:id:u32"),
    15: ("setresuid:117:147 setresgid:119:149", "4:real:u32 5:effective:u32 6:saved:u32"),
    16: ("prlimit64:302:261", "4:pid:i32 5:resource:i64"),
    17: ("pipe2:293:59 pipe:22:", "4:flags:u32 5:reader:i32 6:writer:i32"),
    18: ("fcntl:72:25", f"{_FD} 6:command:i32 7:argument:i64"),
    19: ("dup2:33: dup:32:23 dup3:292:24", "4:fd:i32 5:new_fd:i32 6:fd_path:text"),
    20: ("signalfd4:289:74 signalfd:282:", _FD),
    21: ("chroot:161:51", "4:pathname:text"),
    22: ("eventfd2:290:19 eventfd:284:", "4:value:i32 5:flags:u32"),
    23: ("clone:56:220", "4:flags:u64"),
    24: ("bind:49:200", f"{_FD} 6:address:bytes"),
    25: ("accept:43:202 accept4:288:242", f"{_FD} 6:address:bytes"),
    26: ("timerfd_create:283:85", "4:clock:i32 5:flags:i32"),
    27: ("timerfd_settime:286:86", _FD),
    28: ("timerfd_gettime:287:87", _FD),
    29: ("fork:57: vfork:58:", ""),
    30: ("inotify_init1:294:26 inotify_init:253:", "4:flags:i32"),
    31: ("inotify_add_watch:254:27", f"{_FD} 6:pathname:text 7:mask:u32"),
    32: ("inotify_rm_watch:255:28", _FD),
    33: ("socketpair:53:199", f"{_SOCKET} 7:first:i32 8:second:i32"),
    34: ("write:1:64 pwrite64:18:68 writev:20:66 pwritev:296:70 pwritev2:328:287", f"{_FD} 6:count:u64"),
    36: ("mmap:9:222", f"{_FD} 7:length:u64 8:protection:u32 9:flags:u32"),
    37: ("listen:50:201", f"{_FD} 7:address:bytes"),
    38: ("ptrace:101:117", "4:request:i64 5:pid:i32"),
}  # fmt: skip
_PROTOBUF_TYPES = {"i64": 3, "u64": 4, "i32": 5, "bool": 8, "text": 12, "texts": 12, "bytes": 12, "u32": 13}


def point_of(packet: bytes) -> int:
    """A message's point, from its header alone."""
    return int.from_bytes(packet[2:4], "little")


def text(raw: bytes) -> str:
    return raw.decode("utf-8", "replace")


class _Layout(NamedTuple):
    parse: Callable[[bytes], Any]
    fields: tuple[tuple[str, bool], ...]
    """The name of each field that has a plain value, and whether that is text."""
    name: str
    x86_64: dict[int, str]
    arm64: dict[int, str]


class SecCheckMessage(msgspec.Struct, gc=False):
    point: int
    dropped: int
    name: str
    """The system call, or the sentry's point. Empty for a type of message that we do not know."""
    body: Any
    """The protobuf message, for its environment."""
    context: Any
    args: dict[str, Any]
    """The point's other fields as plain values, with `argv` joined by spaces."""
    returned: bool | None
    """False on entry to a system call and true on its exit. None for a sentry point."""
    number: int = 0
    result: int = 0
    errno: int = 0


class MessageDecoder:
    """Reads one sandbox's packets. They never name the architecture, so it is learnt from the calls' numbers."""

    def __init__(self) -> None:
        self._layouts = _layouts()
        self._arm64 = False

    def decode(self, packet: bytes) -> SecCheckMessage:
        if not _HEADER.size <= len(packet) <= MAX_PACKET_BYTES:
            raise BadRecordError(f"a SecCheck packet cannot have {len(packet)} bytes")
        header_size, point, dropped = _HEADER.unpack_from(packet)
        if not _HEADER.size <= header_size <= len(packet):
            raise BadRecordError(f"a SecCheck header of {header_size} bytes does not fit its packet")
        parse, fields, name, x86_64, arm64 = self._layouts.get(point) or self._layouts[0]
        try:
            body = parse(packet[header_size:])
        except DecodeError:
            raise BadRecordError("a SecCheck packet is not valid protobuf") from None
        args = {}
        for field, is_text in fields:
            value = getattr(body, field)
            args[field] = text(b" ".join(value) if field == "argv" else value) if is_text else value
        if not x86_64:
            return SecCheckMessage(point, dropped, name, body, body.context, args, None)
        number = body.sysno
        if point == _RAW:
            name = (arm64 if self._arm64 else x86_64).get(number) or f"syscall_{number}"
        else:
            self._arm64 |= number in arm64
            name = arm64.get(number) or x86_64.get(number, name)
        if not body.HasField("exit"):
            return SecCheckMessage(point, dropped, name, body, body.context, args, False, number)
        exit_ = body.exit
        return SecCheckMessage(point, dropped, name, body, body.context, args, True, number, exit_.result, exit_.errno)


@cache
def _layouts() -> dict[int, _Layout]:
    shapes = dict(_PARTS)
    for point, (_, fields) in _SENTRY_POINTS.items():
        shapes[f"Point{point}"] = f"1:context:Context {fields}"
    for point, (_, fields) in _SYSCALL_POINTS.items():
        shapes[f"Point{point}"] = f"1:context:Context 2:exit:Exit {4 if point == Point.RAW else 3}:sysno:u64 {fields}"
    parsers = _compile(shapes)
    layouts = {0: _Layout(parsers["Unknown"], (), "", {}, {})}
    for point, (calls, fields) in (_SENTRY_POINTS | _SYSCALL_POINTS).items():
        typed = (field.split(":")[1:] for field in fields.split())
        plain = tuple((name, "text" in kind) for name, kind in typed if kind in _PROTOBUF_TYPES and name != "env")
        x86_64, arm64 = linux.syscall_numbers(calls)
        layouts[point] = _Layout(parsers[f"Point{point}"], plain, calls.partition(":")[0], x86_64, arm64)
    return layouts


def _compile(shapes: dict[str, str]) -> dict[str, Callable[[bytes], Any]]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file: Any = descriptor_pb2.FileDescriptorProto(name="seccheck.proto", syntax="proto3")
    for shape, fields in shapes.items():
        message = file.message_type.add(name=shape)
        for number, name, kind in (field.split(":") for field in fields.split()):
            typed = {"type": _PROTOBUF_TYPES[kind]} if kind in _PROTOBUF_TYPES else {"type": 11, "type_name": kind}
            message.field.add(name=name, number=int(number), label=3 if kind == "texts" else 1, **typed)
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)

    return {shape: message_factory.GetMessageClass(pool.FindMessageTypeByName(shape)).FromString for shape in shapes}
