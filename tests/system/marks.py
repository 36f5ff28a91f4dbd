"""Which tests run on SoftRoCE and the model ConnectX too, and which under sanitizers."""

import os

import pytest

ON_SOFT = "TEST_NIC" not in os.environ
LONG = "LONG_TESTS" in os.environ
SANITIZED_HEAP = "SANITIZED_HEAP" in os.environ

soft_only = pytest.mark.skipif(not ON_SOFT, reason="it does not depend on the NIC")
slow = pytest.mark.skipif(not LONG, reason="it is slow; run it with tools/test --long")
long_on_softroce = pytest.mark.skipif(
    os.environ.get("TEST_NIC", "").startswith("rxe") and not LONG,
    reason="it is slow in an emulated guest; run it with tools/test --long",
)
own_allocator = pytest.mark.skipif(
    SANITIZED_HEAP, reason="the sanitizer's allocator cannot share a program"
)
takes_all_descriptors = pytest.mark.skipif(
    "SANITIZED_CASTS" in os.environ, reason="the sanitizer opens a pipe to check an object's type"
)
