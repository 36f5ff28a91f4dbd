"""Applies one policy after another while something is killed."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.system.idle import outcome
from tools.harness.host import finish


def check_that_acknowledged_policies_survive(host, kill, rounds):
    """What is stored is the last that was acknowledged, or a later one, and never part of one."""
    chance = random.Random(1)
    tried = acknowledged = 0

    def apply_next():
        nonlocal tried, acknowledged
        tried += 1
        tenants = [{"name": f"t{n}", "quota": {"qps": tried}} for n in range(50)]
        (host.scratch / "policy").write_text(json.dumps({"tenants": tenants}))
        status, output = outcome(host.freeflow("apply", "-f", "policy"))
        if status == 0:
            acknowledged = tried
        return output

    def apply_until(killed):
        while not killed.is_set():
            apply_next()

    with ThreadPoolExecutor(1) as pool:
        for _ in range(rounds):
            output = apply_next()
            assert acknowledged == tried, output
            killed = threading.Event()
            applying = pool.submit(apply_until, killed)
            time.sleep(chance.uniform(0, 0.05))
            kill()
            killed.set()
            applying.result()
            finish(host.freeflow("up"))
            stored = json.loads(finish(host.freeflow("export", "--json")))["tenants"]
            (number,) = {tenant["quota"]["qps"] for tenant in stored}
            assert len(stored) == 50
            assert acknowledged <= number <= tried
