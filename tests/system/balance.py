"""Two tenants that saturate one shard, beside a shard with nothing to do."""

from tests.system.transfer import Transfer
from tools.harness.host import finish, wait_until
from tools.harness.load import Load, gigabits

BULK = ["ib_write_bw", "-s", 1 << 20]


def shards_of(host, tenant):
    """On the host of the container that is named after the tenant."""
    place = (host.container(tenant)["host"], tenant)
    containers = host.status()["containers"]
    return {one["shard"] for one in containers if (one["host"], one["tenant"]) == place}


def check_that_a_tenant_moves(host, peer):
    """The host has one shard. A tenant's containers share its address, and so move together."""
    transfers = [Transfer([host, peer], tenant, ips=(None, None)) for tenant in "ab"]
    loads = [Load(host, tenant, BULK, tenant) for tenant in "ab"]
    finish(host.freeflow("restart", "--shards=2"))
    sent = [load.counters()["bytes"] for load in loads]
    wait_until(lambda: shards_of(host, "a") != shards_of(host, "b"), "a tenant to move")
    assert sorted([*shards_of(host, "a"), *shards_of(host, "b")]) == [0, 1]
    assert min(gigabits(loads, 0.5)) > 0
    for load, before in zip(loads, sent, strict=True):
        assert load.counters()["bytes"] > before
        load.stop()
    for tenant in "ab":
        assert "PORT_ACTIVE" in finish(host.start(["ibv_devinfo"], tenant=tenant))
    for transfer in transfers:
        transfer.assert_it_moves(10)
        transfer.assert_it_ends_whole()
