"""The CNI plugin, called as its specification says."""

import pytest

from tests.engines.sandbox import Sandbox
from tests.system.idle import outcome
from tools.harness.host import finish


def test_add_passes_the_result_on_and_takes_the_sandboxs_addresses(machine):
    sandbox = Sandbox(machine, tenant="blue")
    assert sandbox.call("ADD") == sandbox.result
    seen = machine.container(sandbox.id)
    assert (seen["tenant"], seen["address"], seen["ipv6_address"]) == ("blue", *sandbox.addresses)
    assert sandbox.call("ADD") == sandbox.result
    assert len(machine.status()["containers"]) == 1
    assert sandbox.call("DEL") is None


def test_del_can_be_repeated_and_needs_no_add_result_namespace_or_daemon(machine):
    sandbox = Sandbox(machine)
    assert sandbox.call("DEL") is None
    sandbox.call("ADD")
    machine.run("ip", "netns", "delete", sandbox.id)
    finish(machine.daemons.freeflow("down"))
    for _ in range(2):
        assert sandbox.call("DEL", CNI_NETNS=None, prevResult=None) is None
    machine.up()
    assert sandbox.call("DEL") is None


def test_check_can_be_repeated_and_fails_once_something_differs(machine):
    sandbox, other = Sandbox(machine), Sandbox(machine)
    assert sandbox.call("CHECK")["code"] == 3
    sandbox.call("ADD")
    assert [sandbox.call("CHECK") for _ in range(3)] == [None] * 3
    for change in [{"prevResult": other.result}, {"CNI_NETNS": other.variables["CNI_NETNS"]}]:
        assert "another address or namespace" in sandbox.call("CHECK", **change)["msg"]
    assert sandbox.call("CHECK", cniVersion="0.3.1")["code"] == 1
    sandbox.call("DEL")
    assert sandbox.call("CHECK")["code"] == 3


def test_version_answers_in_the_version_that_it_was_asked_in(machine):
    sandbox = Sandbox(machine)
    supported = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]
    for text, version in [('{"cniVersion": "0.4.0"}', "0.4.0"), ("", "1.1.0")] * 2:
        reply = sandbox.call("VERSION", text, CNI_CONTAINERID=None, CNI_NETNS=None)
        assert reply == {"cniVersion": version, "supportedVersions": supported}


def test_with_no_router_it_asks_for_another_try(machine):
    sandbox = Sandbox(machine)
    assert sandbox.call("STATUS") is None
    finish(machine.daemons.freeflow("down"))
    assert (sandbox.call("ADD")["code"], sandbox.call("STATUS")["code"]) == (11, 50)
    machine.up()


def test_gc_and_detach_free_what_an_engine_has_lost(machine):
    kept, lost, foreign = Sandbox(machine), Sandbox(machine), Sandbox(machine, name="other")
    for sandbox in (kept, lost, foreign):
        sandbox.call("ADD")
    valid = {"cni.dev/valid-attachments": [{"containerID": kept.id, "ifname": "eth0"}]}
    assert kept.call("GC", **valid) is None
    assert {c["name"] for c in machine.status()["containers"]} == {kept.id, foreign.id}
    for sandbox in (kept, foreign):
        finish(machine.freeflow("detach", sandbox.id))
    assert "no engine has attached" in outcome(machine.freeflow("detach", kept.id))[1]


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"cniVersion": "9.0.0"}, 1, "from 0.3.0 to 1.1.0"),
        ({"CNI_IFNAME": None}, 4, "CNI_IFNAME"),
        ({"CNI_NETNS": "/dev/null"}, 4, "CNI_NETNS"),
        ({"text": "{"}, 6, "not a JSON object"),
        ({"text": "[" * 100_000 + "]" * 100_000}, 6, "not a JSON object"),
        ({"prevResult": None}, 7, "after the one that sets addresses"),
        ({"prevResult": {"ips": []}}, 7, "no address"),
        ({"tenant": 7}, 7, "wrong type"),
        ({"tenant": "a/b"}, 7, "bad tenant name"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_gets_its_code_and_its_cause(machine, change, code, words):
    reply = Sandbox(machine).call("ADD", **change)
    assert (reply["code"], words in reply["msg"]) == (code, True), reply


def test_a_refused_add_takes_nothing_from_the_container_that_is_there(machine):
    first, second = Sandbox(machine), Sandbox(machine)
    first.call("ADD", CNI_ARGS="K8S_POD_NAME=twin")
    assert "named twin" in second.call("ADD", CNI_ARGS="K8S_POD_NAME=twin")["msg"]
    assert "a virtual NIC already" in first.call("ADD", name="other", CNI_IFNAME="eth0")["msg"]
    second.call("DEL")
    assert first.call("CHECK") is None
    first.call("DEL")


def test_a_damaged_record_costs_only_its_own_container(machine):
    sound, damaged = Sandbox(machine), Sandbox(machine)
    damaged.call("ADD")
    [record] = (machine.folder / "attachments").glob("*.json")
    sound.call("ADD")
    finish(machine.daemons.freeflow("down"))
    record.write_text('{"version": 1, "id"')
    machine.up()
    assert sound.call("CHECK") is None
    assert machine.findings() == [f"{record} is damaged; remove its container, or that file"]
    assert [sandbox.call("DEL") for sandbox in (sound, damaged)] == [None, None]
