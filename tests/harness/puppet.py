"""Works tests/programs/puppet.c: one RC QP, 8 MiB of memory and one remote region in it."""

import ipaddress
import itertools
import struct
from enum import IntEnum, IntFlag
from typing import NamedTuple

PATIENCE_MS = 30000
PATTERN_KEYS = itertools.count(1)


# These have the values of <infiniband/verbs.h>.

class Opcode(IntEnum):
    WRITE = 0
    SEND = 2
    READ = 4
    FETCH_ADD = 6


class Access(IntFlag):
    LOCAL_WRITE = 1
    REMOTE_WRITE = 2
    REMOTE_READ = 4
    REMOTE_ATOMIC = 8


REMOTE_ACCESS = Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC

Status = IntEnum("Status", """SUCCESS LOC_LEN_ERR LOC_QP_OP_ERR LOC_EEC_OP_ERR LOC_PROT_ERR
    WR_FLUSH_ERR MW_BIND_ERR BAD_RESP_ERR LOC_ACCESS_ERR REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR
    RETRY_EXC_ERR RNR_RETRY_EXC_ERR""", start=0)
Event = IntEnum("Event", """CQ_ERR QP_FATAL QP_REQ_ERR QP_ACCESS_ERR COMM_EST SQ_DRAINED PATH_MIG
    PATH_MIG_ERR DEVICE_FATAL PORT_ACTIVE PORT_ERR LID_CHANGE PKEY_CHANGE SM_CHANGE SRQ_ERR
    SRQ_LIMIT_REACHED QP_LAST_WQE_REACHED CLIENT_REREGISTER GID_CHANGE""", start=0)
QpType = IntEnum("QpType", "RC UC UD", start=2)
Sharing = IntEnum("Sharing", "MEMFD NAMED_FILE UNLINKED_FILE SYSTEM_V ANONYMOUS", start=0)
State = IntEnum("State", "RESET INIT RTR RTS SQD SQE ERR", start=0)


class Region(NamedTuple):
    address: int
    rkey: int

    def at(self, offset):
        return self._replace(address=self.address + offset)


class Puppet:
    """Its memory starts as zeros. Patterns, named by a key, are those of support/pattern.h."""

    def __init__(self, host, options=(), qp_type=QpType.RC, gid_index=-1, env=None):
        self.process = host.start("puppet", int(qp_type), gid_index, options=options, env=env)
        self.process.answer()

    def _tell(self, command, *arguments):
        self.process.tell(" ".join([command, *(str(int(number)) for number in arguments)]))

    def _ask(self, command, *arguments):
        self._tell(command, *arguments)
        return self.process.answer()

    def connect(self, peer, timeout=14, retries=7, access=REMOTE_ACCESS):
        """Connects both ends."""
        for one, other in (self, peer), (peer, self):
            one._ask("connect", *other._ask("address"), timeout, retries, access)

    def connect_to(self, address, qpn, timeout=14, retries=7, service_level=0):
        """Connects this end alone, to an IP address."""
        gid = ipaddress.ip_address(address if ":" in address else f"::ffff:{address}").packed
        self._ask("connect", *struct.unpack("=2Q", gid), 0, qpn, timeout, retries, REMOTE_ACCESS,
                  service_level)

    def reset(self):
        self._ask("reset")

    def qpn(self):
        return self._ask("address")[-1]

    def port(self):
        """Whether it is active, and its MTU."""
        return tuple(self._ask("port")[:2])

    def gids(self):
        table = bytes(self._ask("port")[2:])
        return [ipaddress.ip_address(table[at:at + 16]) for at in range(0, len(table), 16)]

    def register(self, offset, length, access=REMOTE_ACCESS, other_pd=False):
        return Region(*self._ask("register", offset, length, access | Access.LOCAL_WRITE, other_pd))

    def deregister(self):
        self._ask("deregister")

    def share(self, sharing):
        """Replaces its memory. A file goes where PUPPET_FILE says."""
        self._ask("share", sharing)

    def lock_file(self):
        self._ask("lock")

    def fill(self, key):
        self._ask("fill", key)

    def holds(self, offset, length, key, pattern_offset):
        return bool(*self._ask("holds", offset, length, key, pattern_offset))

    def changed(self):
        """Whether the memory has changed since the start, fill() or deregister()."""
        return bool(*self._ask("changed"))

    def changes(self):
        """The range that holds those changes."""
        return range(*self._ask("changes") or [0])

    def peek(self, offset, length):
        return bytes(self._ask("peek", offset, length))

    def post(self, opcode, length, remote=Region(0, 0), offset=0):
        self._ask("post", opcode, offset, length, *remote)

    def post_unsignaled(self, opcode, length, remote):
        self._ask("post", opcode, 0, length, *remote, 0, True)

    def post_receive(self, length, offset=0):
        self._ask("receive", offset, length)

    def completion(self, timeout_ms=PATIENCE_MS):
        """The next completion's status, or None."""
        return next(map(Status, self._ask("completion", timeout_ms)), None)

    def perform(self, *request, **options):
        self.post(*request, **options)
        return self.completion()

    def event(self, timeout_ms=PATIENCE_MS):
        return next(map(Event, self._ask("event", timeout_ms)), None)

    def state(self):
        return State(*self._ask("state"))

    def start_stream(self, opcode, length, remote, key=0):
        """Repeats a request until it fails. Each READ must fetch the pattern `key`."""
        assert self._ask("stream", opcode, 0, length, *remote, key) == [], "the first one failed"

    def end_of_stream(self):
        return Status(*self.process.answer())

    def interrupt_stream(self):
        self._tell("state")
        status = self.end_of_stream()
        self.process.answer()
        return status

    def leave(self, exit_handlers=True, after_completion=False):
        """Has it exit with its QP still open. This does not wait."""
        self._tell("leave", not exit_handlers, after_completion)

    def exec(self):
        """Returns once the new image has its own zeroed memory, at the same address."""
        self._ask("exec")


def connected(first, second, **settings):
    """A puppet on each host."""
    one, other = Puppet(first), Puppet(second)
    one.connect(other, **settings)
    return one, other


def exchange(sender, receiver):
    key = next(PATTERN_KEYS)
    sender.fill(key)
    receiver.post_receive(5000)
    sender.post(Opcode.SEND, 5000)
    assert (sender.completion(), receiver.completion()) == (Status.SUCCESS, Status.SUCCESS)
    assert receiver.holds(0, 5000, key, 0)
