import os

import pytest

pytest.register_assert_rewrite("tests.engines.podman")

from tests.engines.machine import Machine  # noqa: E402


@pytest.fixture(scope="module")
def module_machine():
    if os.geteuid() != 0:
        pytest.skip("container engines need root")
    with Machine() as made:
        yield made


@pytest.fixture
def machine(module_machine):
    """Whatever a test has started has to leave nothing behind."""
    yield module_machine
    module_machine.assert_nothing_is_left()
