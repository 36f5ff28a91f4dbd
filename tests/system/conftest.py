from pathlib import Path

import pytest

from tools.harness.host import Host

TREE = Path("tools/installed")


@pytest.fixture
def host():
    with Host(TREE) as made:
        yield made


@pytest.fixture
def user_host():
    with Host(TREE, unprivileged=True) as made:
        yield made


@pytest.fixture
def other_host():
    with Host(TREE) as made:
        yield made
