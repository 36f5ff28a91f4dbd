"""Which tests run on SoftRoCE too."""

import os

import pytest

ON_SOFT = "TEST_NIC" not in os.environ
LONG = "LONG_TESTS" in os.environ

soft_only = pytest.mark.skipif(not ON_SOFT, reason="it does not depend on the NIC")
long_on_softroce = pytest.mark.skipif(
    not ON_SOFT and not LONG,
    reason="it is slow in an emulated guest; run it with --test_env=LONG_TESTS=1",
)
