"""A network namespace, and calls of the CNI plugin for it as a runtime makes them."""

import itertools
import json

NUMBERS = itertools.count(1)


class Sandbox:
    def __init__(self, machine, **configuration):
        number = next(NUMBERS)
        self.machine = machine
        self.plugin = machine.tree / "lib/cni/freeflow"
        self.id = f"sandbox{number}"
        machine.run("ip", "netns", "add", self.id)
        self.variables = {
            "CNI_CONTAINERID": self.id,
            "CNI_NETNS": f"/run/netns/{self.id}",
            "CNI_IFNAME": "eth0",
        }
        self.result = {
            "cniVersion": "1.1.0",
            "interfaces": [{"name": "eth0"}, {"name": "eth0", "sandbox": "/run/netns/x"}],
            "ips": [
                {"interface": 0, "address": "10.88.0.254/24"},
                {"interface": 1, "address": f"10.88.0.{number}/24"},
                {"interface": 1, "address": f"fd88::{number}/64"},
            ],
            "dns": {"nameservers": ["10.88.0.254"]},
        }
        self.addresses = (f"10.88.0.{number}", f"fd88::{number}")
        self.configuration = {
            **{"cniVersion": "1.1.0", "name": "net", "type": "freeflow"},
            **{"dir": str(machine.folder), "prevResult": self.result, **configuration},
        }

    def call(self, command, text=None, **changes):
        """Returns what it printed, which is an error just if it failed. None removes a key."""
        given = {**self.variables, **self.configuration, **changes, "CNI_COMMAND": command}
        given = {key: value for key, value in given.items() if value is not None}
        variables = [f"{key}={given.pop(key)}" for key in list(given) if key.startswith("CNI_")]
        plugin = self.machine.spawn(["env", "-i", *variables, self.plugin])
        output = plugin.communicate(json.dumps(given) if text is None else text, timeout=60)[0]
        reply = json.loads(output) if output else None
        assert (plugin.returncode != 0) == ("code" in (reply or {})), output
        return reply
