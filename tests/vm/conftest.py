import pytest

from tests.system.conftest import NIC, TREE
from tests.vm.guests import GUEST_IP, PROGRAMS
from tools.harness.host import Host
from tools.harness.virtual_machine import VirtualMachine


@pytest.fixture(scope="module")
def host():
    with Host(TREE, nic=NIC) as made:
        yield made


@pytest.fixture(scope="module")
def guest(host):
    with VirtualMachine(host, PROGRAMS, memory="2G", name="guest", ip=GUEST_IP) as made:
        yield made
