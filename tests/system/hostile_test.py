"""A container that writes garbage harms only itself."""

import ctypes
import errno
import fcntl
import io
import os
import random
import socket
import struct

import pytest

from tests.system.peers import connect, findings
from tools.harness.host import NOBODY, finish, wait_until

QP_ERROR = 6
HELLO, CREATE_PD, CREATE_CHANNEL, AT_REST, RETURN, RESUME = 0, 1, 5, 39, 40, 43
REGISTER, OPEN_RELAY = 3, 44
RELAYED_EXTENT = 2
FILE_BYTES = 1 << 20


@pytest.fixture
def neighbour(host):
    """Streams throughout the test, and must never notice it."""
    stream, _ = connect(host, "stream", "sleep", subnet="10.77.2")
    router = host.router_pid()
    yield
    name = "stream-10.77.2"
    requests = host.container(name)["requests"]
    wait_until(lambda: host.container(name)["requests"] > requests, "the neighbour to go on")
    assert host.container(name)["errors"] == 0
    assert stream.poll() is None
    assert host.router_pid() == router


@pytest.fixture
def dial(host):
    """Connects to the socket of a container named `hostile`."""
    container = host.start(["sh", "-c", 'echo "$FREEFLOW_CONTAINER"; read -r _'], name="hostile")
    path = container.stdout.readline().strip() + "/socket"

    def connection():
        made = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        made.settimeout(30)
        made.connect(path)
        return made

    return connection


def memory_file(seals=fcntl.F_SEAL_SHRINK):
    file = open(os.memfd_create("hostile", os.MFD_ALLOW_SEALING), "r+b")  # noqa: SIM115
    file.truncate(FILE_BYTES)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    return file


def call(connection, kind, body, extents=(), file=None, version=1):
    """Returns the reply's error and reason, and the descriptors that came with it."""
    packet = struct.pack("HHI", version, kind, len(extents)) + body
    packet += b"".join(struct.pack("QQII", *(*extent, 0)[:4]) for extent in extents)
    socket.send_fds(connection, [packet], [file.fileno()] if file else [])
    reply, descriptors, _, _ = socket.recv_fds(connection, 4096, 4)
    ends = [io.FileIO(fd) for fd in descriptors]
    return struct.unpack_from("i", reply)[0], reply[4:].split(b"\0")[0].decode(), ends


def greet(connection, file):
    error, _, ends = call(connection, HELLO, bytes(4), [(0, 65536, 0)], file)
    assert error == 0
    return ends


def test_garbage_in_the_rings_fails_only_that_qp(host, neighbour):
    scribbler, _ = connect(host, "scribble", "sleep")
    assert findings(scribbler) == {"state": QP_ERROR}


def test_garbage_on_the_socket_ends_only_that_connection(host, neighbour, dial):
    rng = random.Random(1)
    for size in [1, 7, 8, 9, 100, 5000, 100_000]:
        with dial() as connection:
            connection.send(rng.randbytes(size))
            assert len(list(iter(lambda c=connection: c.recv(4096), b""))) <= 1
    assert host.container("hostile")["protocol_faults"] == 7
    assert "closed a connection of container hostile" in (host.folder / "router.log").read_text()


def test_well_framed_requests_with_random_fields_are_each_answered(host, neighbour, dial):
    rng = random.Random(2)
    body_words = {1: 1, 2: 1, 3: 6, 4: 1, 5: 1, 6: 1, 7: 6, 8: 1, 9: 14, 10: 18, 11: 1, 12: 1}
    body_words |= {13: 2, 14: 6, 15: 2, 16: 2, 17: 1, 18: 1, 19: 3, 20: 1, 21: 5, 22: 5}
    values = [0, 0, 1, 1, 1, 2, 2, 3, 64, 65535, 1 << 31, (1 << 32) - 1]
    errors = set()
    with dial() as connection, memory_file() as file:
        ends = greet(connection, file)
        for _ in range(20_000):
            kind = rng.choice(list(body_words))
            body = struct.pack(f"{body_words[kind]}I", *rng.choices(values, k=body_words[kind]))
            extents = [(rng.choice(values) * 128, rng.choice(values), 0)] * rng.choice([0, 1, 1, 2])
            errors.add(call(connection, kind, body, extents, file)[0])
        assert {0, errno.EINVAL, errno.EBUSY} <= errors
        assert host.container("hostile")["pds"] > 0
    del ends
    wait_until(lambda: host.container("hostile")["contexts"] == 0, "the context to close")


def test_memory_that_could_vanish_under_the_router_is_refused(neighbour, dial):
    with dial() as connection, memory_file(seals=0) as file:
        error, reason, _ = call(connection, HELLO, bytes(4), [(0, 65536, 0)], file)
    assert (error, "F_SEAL_SHRINK" in reason) == (errno.EINVAL, True)


def test_a_library_of_another_version_is_told_so(dial):
    with dial() as connection:
        error, reason, _ = call(connection, HELLO, bytes(4), version=99)
    assert (error, "different protocol versions" in reason) == (errno.EPROTONOSUPPORT, True)


def test_a_program_that_never_reads_replies_is_cut_off(neighbour, dial):
    with dial() as connection, pytest.raises(ConnectionError):
        for _ in range(100_000):
            connection.send(struct.pack("HHII", 1, CREATE_PD, 0, 1))


def test_a_flood_of_connections_stops_at_the_containers_limit(host, neighbour, dial):
    connections = [dial() for _ in range(400)]
    assert connections[-1].recv(1) == b""
    assert "PORT_ACTIVE" in finish(host.start(["ibv_devinfo"]))
    for connection in connections:
        connection.close()


def test_a_channel_that_leads_to_a_named_socket_is_refused(host, dial):
    with dial() as connection, memory_file() as file, socket.socket(socket.AF_UNIX) as named:
        ends = greet(connection, file)
        named.connect(str(host.folder / "orchestrator.sock"))
        for channel in [named, file, None]:
            error, reason, _ = call(connection, CREATE_CHANNEL, struct.pack("I", 1), file=channel)
            assert (error, "unnamed pair" in reason) == (errno.EINVAL, True)
        for end in ends:
            end.close()


def test_the_requests_of_a_move_do_nothing_outside_one(dial, neighbour):
    with dial() as connection, memory_file() as file:
        for token in range(20):
            body = struct.pack("Q", token)
            assert call(connection, RETURN, body, [(0, 65536, 0)], file)[0] == errno.EPROTO
        ends = greet(connection, file)
        assert call(connection, AT_REST, bytes(4))[0] == 0
        assert call(connection, RESUME, bytes(4))[0] == errno.EPROTO
        assert call(connection, RETURN, bytes(8), [(0, 65536, 0)], file)[0] == errno.EPROTO
        assert call(connection, CREATE_PD, struct.pack("I", 1))[0] == 0
        for end in ends:
            end.close()


def test_a_relay_opens_once_holds_only_regions_and_closes_on_garbage(dial, neighbour):
    relayed = [(0, 4096, 1, RELAYED_EXTENT)]
    region = struct.pack("IIQII", 1, 1, 0, 0, 0)
    with dial() as connection, memory_file() as file:
        assert call(connection, HELLO, bytes(4), relayed)[0] == errno.EINVAL
    with dial() as connection, memory_file() as file:
        ends = greet(connection, file)
        assert call(connection, CREATE_PD, struct.pack("I", 1))[0] == 0
        assert call(connection, REGISTER, region, relayed)[0] == errno.EINVAL
        error, _, [relay] = call(connection, OPEN_RELAY, bytes(4))
        assert (error, call(connection, OPEN_RELAY, bytes(4))[0]) == (0, errno.EOPNOTSUPP)
        assert call(connection, REGISTER, region, relayed)[0] == 0
        os.write(relay.fileno(), b"an answer to no request")
        assert relay.read(1) == b""
        assert call(connection, CREATE_PD, struct.pack("I", 2))[0] == 0
        for end in [relay, *ends]:
            end.close()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root opens SysV segments for a container")
def test_a_sysv_segment_is_opened_only_with_the_access_that_its_mode_gives(host):
    container = host.start(["sh", "-c", 'echo "$FREEFLOW_CONTAINER"; read -r _'])
    folder = os.open(container.stdout.readline().strip(), os.O_PATH)
    path = f"/proc/self/fd/{folder}/segments"
    wait_until(lambda: os.path.exists(path), "the socket")

    def ask(request, proof="/proc/self/ns/ipc"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as made, open(proof) as file:
            os.seteuid(NOBODY)
            try:
                made.connect(path)
            finally:
                os.seteuid(0)
            socket.send_fds(made, [request], [file.fileno()])
            modes = [fcntl.fcntl(fd, fcntl.F_GETFL) for fd in socket.recv_fds(made, 4, 1)[1]]
        return [mode & os.O_ACCMODE for mode in modes]

    libc = ctypes.CDLL(None)
    readable, secret = (libc.shmget(0, 4096, mode) for mode in [0o644, 0o600])
    try:
        assert ask(b"garbage") == ask(struct.pack("iI", readable, 0), "/dev/null") == []
        assert ask(struct.pack("iI", secret, 0)) == ask(struct.pack("iI", readable, 1)) == []
        assert ask(struct.pack("iI", readable, 0)) == [os.O_RDONLY]
    finally:
        for segment in [readable, secret]:
            libc.shmctl(segment, 0, None)
