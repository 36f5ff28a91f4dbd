"""A transfer between two hosts that runs until it is told to end, with every byte checked."""

from tests.system.peers import PEER, findings, introduce
from tools.harness.host import wait_until

SENDER_IP = "10.77.1.1"
RECEIVER_IP = "10.77.1.2"
FLUSHED = 5


class Transfer:
    """Its QPs retry for 4.3 s."""

    def __init__(self, hosts, tenant="default", seed=1, wrapper=(), ips=(SENDER_IP, RECEIVER_IP)):
        self.hosts = hosts
        self.sender, self.receiver = [
            host.start([*wrapper, PEER, role, seed], ip=ip, tenant=tenant, name=f"{tenant}-{role}")
            for host, role, ip in zip(hosts, ["count-out", "count-in"], ips, strict=True)
        ]
        introduce([self.sender, self.receiver])
        self.assert_it_moves()

    def progress(self):
        print(file=self.sender.stdin, flush=True)
        answer = self.sender.stdout.buffer.raw.readline()
        assert answer.startswith(b"at "), answer
        return int(answer.split()[1])

    def assert_it_moves(self, messages=100):
        start = self.progress()
        wait_until(lambda: self.progress() > start + messages, "the transfer to move")

    def assert_it_ends_whole(self):
        sent, received = findings(self.sender), findings(self.receiver)
        assert sent == {"status": 0, "messages": received["messages"], "wrong": 0}
        assert received == sent

    def assert_it_was_stopped(self):
        for end in [self.sender, self.receiver]:
            end.wait(60)
            found = findings(end)
            assert (found["status"], found["wrong"]) == (FLUSHED, 0)
