import pytest

pytest.register_assert_rewrite("tests.kubernetes.deployment")

from tests.kubernetes.deployment import Deployment  # noqa: E402
from tests.system.marks import slow  # noqa: E402
from tools.harness.kubernetes.programs import UnsupportedError  # noqa: E402
from tools.harness.kubernetes.sandbox import Sandbox  # noqa: E402


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name != "install_test.py":
            item.add_marker(slow)


@pytest.fixture(scope="module")
def bare_cluster(request):
    """Two nodes without FreeFlow. A test file's NODES says what kind."""
    try:
        sandbox = Sandbox()
    except UnsupportedError as error:
        pytest.skip(str(error))
    with sandbox:
        kinds = getattr(request.module, "NODES", [{"containerd": "1.7"}, {"containerd": "2"}])
        yield Deployment(sandbox, kinds)


@pytest.fixture(scope="module")
def lasting_cluster(bare_cluster):
    bare_cluster.helm("install")
    return bare_cluster


@pytest.fixture
def cluster(lasting_cluster):
    """With FreeFlow, and a namespace of the test's own."""
    lasting_cluster.enter_new_namespace()
    yield lasting_cluster
    print(lasting_cluster.describe())
    lasting_cluster.clear()
