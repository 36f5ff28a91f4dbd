"""Model ConnectX cards (tests/mlx5/card), with the parts that the kernel and the fabric play.

A card's folder has its state, which the model reads whenever it changes, and a file of shared
counts and locks. A machine is a sysfs tree that lists some cards.
"""

from __future__ import annotations

import fcntl
import itertools
import json
import shutil
import socket
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

LIBRARY = Path("tests/mlx5/card/libmodel_card.so")
GID_SLOTS = 16
FIRST_GID_BYTE = 1 << 24
RATES = {4: "40 Gb/sec (4X QDR)", 32: "100 Gb/sec (4X EDR)", 128: "400 Gb/sec (4X NDR)"}
ROCE_V1, ROCE_V2 = "IB/RoCE v1", "RoCE v2"


class Event(IntEnum):
    """As `enum ibv_event_type`."""

    DEVICE_FATAL = 8
    PORT_ACTIVE = 9
    PORT_ERR = 10
    LID_CHANGE = 11
    PKEY_CHANGE = 12
    GID_CHANGE = 18


class Verb(IntEnum):
    """As the kernel numbers its commands."""

    CREATE_AH = 5
    REG_MR = 9
    CREATE_CQ = 18
    CREATE_QP = 24
    MODIFY_QP = 26
    DESTROY_QP = 27


def packed(gid: str) -> bytes:
    return socket.inet_pton(socket.AF_INET6, gid)


def put(path: Path, text: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".new")
    draft.write_text(f"{text}\n")
    draft.rename(path)


@dataclass
class Port:
    number: int
    link_address: int  # the LID, or the MAC address
    active: bool = True
    mtu: int = 5  # as `enum ibv_mtu`
    gids: dict[int, tuple[str, str]] = field(default_factory=dict)  # each with its type
    pkeys: list[int] = field(default_factory=lambda: [0xFFFF])


class Fabric:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for name in ["links", "neighbours", "sockets"]:
            (folder / name).mkdir(parents=True)
        self.numbers = itertools.count(1)

    def machine(self) -> Machine:
        return Machine(self)


class Machine:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.sysfs = fabric.folder / f"machine{next(fabric.numbers)}"
        self.cards: list[Card] = []
        put(self.sysfs / "class/infiniband_verbs/abi_version", 6)
        self.variables = {"MODEL_FABRIC": str(fabric.folder), "MODEL_SYSFS": str(self.sysfs)}

    def add_card(self, *, infiniband: bool = False, ports: int = 1) -> Card:
        """Each of its Ethernet ports gets an IPv4 address of its own."""
        self.cards.append(Card(self, len(self.cards), infiniband, ports))
        return self.cards[-1]

    def preload(self, built: Path = Path()) -> list[str]:
        """Goes before a command that is to use the cards itself. LIBRARY is under `built`."""
        fabric = f"MODEL_FABRIC={self.fabric.folder}"
        library = (built / LIBRARY).resolve()
        return ["env", f"LD_PRELOAD={library}", f"SYSFS_PATH={self.sysfs}", fabric]


class Card:
    """After changing a field, call publish()."""

    def __init__(self, machine: Machine, index: int, infiniband: bool, ports: int) -> None:
        self.name = f"mlx5_{index}"
        self.infiniband = infiniband
        self.lane_speed = 32  # 25 Gbit/s
        self.pins_for_writing = False  # as Linux 6.1 does
        self.dead = False
        self.delays_ms: dict[Verb, int] = {}
        self.errors: dict[Verb, int] = {}
        self._fabric = machine.fabric
        self._guid = 0x0C42A10300000000 + next(self._fabric.numbers)
        self._folder = machine.sysfs / "class/infiniband" / self.name
        self._events: list[tuple[Event, int]] = []
        self._published: set[Path] = set()

        verbs = machine.sysfs / f"class/infiniband_verbs/uverbs{index}"
        for name, text in [("abi_version", 1), ("dev", "1:5"), ("ibdev", self.name)]:
            put(verbs / name, text)
        (verbs / "card").symlink_to(self._folder)
        self.pci_address = f"0000:{0x17 + index:02x}:00.0"
        self._function = machine.sysfs / "devices/pci0000:16" / self.pci_address
        self.place_on(node=-1, cpus="")
        self._folder.mkdir(parents=True)
        (self._folder / "device").symlink_to(self._function)
        put(self._folder / "node_type", "1: CA")
        put(self._folder / "device/modalias", "pci:v000015B3d0000101Bsv000015B3sd00000006")
        (self._folder / "shared").write_bytes(bytes(8))
        self.ports = [self._new_port(number) for number in range(1, ports + 1)]
        self.publish()

    def place_on(self, node: int, cpus: object) -> None:
        put(self._function / "numa_node", node)
        put(self._function / "local_cpulist", cpus)

    def _new_port(self, number: int) -> Port:
        port = Port(number, next(self._fabric.numbers))
        link_local = f"fe80::e42:a1ff:fe00:{port.link_address:x}"
        port.gids[0] = (link_local, ROCE_V1)
        if not self.infiniband:
            port.gids[1] = (link_local, ROCE_V2)
            self._add_gids(port, f"::ffff:198.51.100.{port.link_address}")
        return port

    def _is_free(self, port: Port, slot: int) -> bool:
        byte = FIRST_GID_BYTE + port.number * 256 + slot
        with (self._folder / "shared").open("r+b") as shared:
            try:
                fcntl.lockf(shared, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            except OSError:
                return False
        return slot not in port.gids

    def _add_gids(self, port: Port, gid: str) -> None:
        """The first two slots are kept for the default GIDs."""
        for kind in [ROCE_V1, ROCE_V2]:
            slot = next(slot for slot in range(2, GID_SLOTS) if self._is_free(port, slot))
            port.gids[slot] = (gid, kind)

    def sent_bytes(self) -> int:
        return int.from_bytes((self._folder / "shared").read_bytes(), "little")

    def publish(self, *events: Event, port: int = 1) -> None:
        self._events += [(event, port) for event in events]
        stale, self._published = self._published, set()
        for each in self.ports:
            self._publish_port(each)
        for path in stale - self._published:
            path.unlink()
        names = ["infiniband", "lane_speed", "pins_for_writing", "dead"]
        state = {name: getattr(self, name) for name in names} | {
            "guid": self._guid,
            "events": self._events,
            "delays_ms": list(self.delays_ms.items()),
            "errors": list(self.errors.items()),
            "ports": [
                vars(each) | {"gids": [(i, list(packed(g))) for i, (g, _) in each.gids.items()]}
                for each in self.ports
            ],
        }
        put(self._folder / "state.json", json.dumps(state))

    def _publish_port(self, port: Port) -> None:
        folder = self._folder / f"ports/{port.number}"
        for slot in range(GID_SLOTS):
            gid, kind = port.gids.get(slot, ("::", ROCE_V1))
            put(folder / f"gid_attrs/types/{slot}", kind)
            put(folder / f"gids/{slot}", packed(gid).hex(":", 2))
        put(folder / "rate", RATES[self.lane_speed])
        for index, pkey in enumerate(port.pkeys):
            put(folder / f"pkeys/{index}", f"{pkey:#06x}")
        if not port.active:
            return
        link = self._fabric.folder / f"links/{port.link_address}"
        if not link.is_symlink():
            link.symlink_to(self._folder)
        self._published.add(link)
        for gid, _ in port.gids.values():
            put(self._fabric.folder / "neighbours" / gid, port.link_address)
            self._published.add(self._fabric.folder / "neighbours" / gid)

    def set_link(self, active: bool, port: int = 1) -> None:
        self.ports[port - 1].active = active
        self.publish(Event.PORT_ACTIVE if active else Event.PORT_ERR, port=port)

    def remove_address(self, port: int = 1) -> str:
        """As the kernel does when the interface goes down. Returns the address's GID."""
        gids = self.ports[port - 1].gids
        removed = [gids.pop(slot) for slot in list(gids) if slot >= 2]
        self.publish(Event.GID_CHANGE, port=port)
        return removed[0][0]

    def add_address(self, gid: str, port: int = 1) -> None:
        self._add_gids(self.ports[port - 1], gid)
        self.publish(Event.GID_CHANGE, port=port)

    def change_link_address(self, port: int = 1) -> None:
        """A new LID raises an event. A new MAC address, as of a swapped gateway, raises none."""
        self.ports[port - 1].link_address = next(self._fabric.numbers)
        self.publish(*[Event.LID_CHANGE] * self.infiniband, port=port)

    def set_dead(self, dead: bool) -> None:
        self.dead = dead
        self.publish(*[Event.DEVICE_FATAL] * dead)


def tree_on_model(tree: Path, copy: Path, built: Path = Path()) -> Path:
    """A copy of an installed tree whose router and `nic-check` use the cards of the machine that
    the environment names (Machine.variables). `freeflow` passes no LD_PRELOAD on to them."""
    library = (built / LIBRARY).resolve()
    shutil.copytree(tree, copy)
    for name in ["ffr", "nic-check"]:
        program = next(copy.glob(f"*/**/{name}"))
        program.parent.chmod(0o755)
        stock = program.rename(program.with_name(f"{name}-stock"))
        program.write_text(
            "#!/bin/sh\n"
            f'exec env LD_PRELOAD="{library}" SYSFS_PATH="$MODEL_SYSFS" "{stock}" "$@"\n'
        )
        program.chmod(0o755)
    return copy
