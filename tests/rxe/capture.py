"""Reads the RoCE v2 packets of a pcap file."""

import socket
import struct
from typing import NamedTuple

ROCE_PORT = 4791
# The opcodes of RC packets whose transport header is followed by an address and a key.
WITH_KEY = {6, 10, 11, 12, 19, 20}


class Packet(NamedTuple):
    source: str
    destination: str
    traffic_class: int
    opcode: int
    qpn: int
    key: int | None


def frames(path):
    data = path.read_bytes()
    at = 24
    while at < len(data):
        (length,) = struct.unpack_from("I", data, at + 8)
        yield data[at + 16 : at + 16 + length]
        at += 16 + length


def ip_packets(path):
    return [frame[14:] for frame in frames(path) if frame[12:14] == b"\x08\x00"]


def roce_packets(path):
    for ip in ip_packets(path):
        if ip[9] == socket.IPPROTO_UDP and int.from_bytes(ip[22:24]) == ROCE_PORT:
            opcode, qpn = ip[28], int.from_bytes(ip[33:36])
            key = int.from_bytes(ip[48:52]) if opcode in WITH_KEY else None
            source, destination = socket.inet_ntoa(ip[12:16]), socket.inet_ntoa(ip[16:20])
            yield Packet(source, destination, ip[1], opcode, qpn, key)
