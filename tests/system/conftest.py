import os
from pathlib import Path

import pytest

from tools.harness.host import Host

pytest.register_assert_rewrite(
    "tests.system.across",
    "tests.system.everyday_tools",
    "tests.system.transfer",
    "tests.system.idle",
    "tests.system.peers",
    "tests.system.store_crashes",
)

TREE = Path("tools/installed")
NIC = os.environ.get("TEST_NIC", "soft")
DIRECT = os.environ.get("TEST_DATAPATH") == "direct"


@pytest.fixture
def host():
    with Host(TREE, nic=NIC, direct=DIRECT) as made:
        yield made


@pytest.fixture
def user_host():
    with Host(TREE, unprivileged=True) as made:
        yield made


@pytest.fixture
def other_host():
    with Host(TREE) as made:
        yield made
