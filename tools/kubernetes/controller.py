"""Keeps FreeFlow's policy in step with a Kubernetes cluster. Run one, beside any host's daemons."""

from __future__ import annotations

import argparse
import json
import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kubernetes  # type: ignore[import]
import yaml  # type: ignore[import]

from tools.kubernetes.network_policy import Object
from tools.kubernetes.translation import translate

WATCH_SECONDS = 300
RETRY_SECONDS = 2.0
# Each policy is a write to the store that every host hears of.
LEAST_SECONDS_BETWEEN_POLICIES = 0.2
# The base file is read again this often, and a policy that someone else has applied is replaced.
RESYNC_SECONDS = 30.0

log = logging.getLogger("freeflow")


class Mirror(threading.Thread):
    """A copy of all objects of one kind. While the server is away, it keeps the last."""

    def __init__(self, kind: str, fetch: Callable[..., Any], changed: threading.Event) -> None:
        super().__init__(name=kind, daemon=True)
        self._fetch = fetch
        self._changed = changed
        self._lock = threading.Lock()
        self._objects: dict[str, Object] | None = None

    def objects(self) -> list[Object] | None:
        """None until the first list has come."""
        with self._lock:
            return None if self._objects is None else list(self._objects.values())

    def run(self) -> None:
        while True:
            try:
                self._follow(self._list())
            except Exception as error:  # the client has no common class for them
                log.warning("cannot follow %s: %s", self.name, " ".join(str(error).split())[:300])
                time.sleep(RETRY_SECONDS)

    def _call(self, **options: object) -> Any:
        return self._fetch(_preload_content=False, _request_timeout=WATCH_SECONDS + 30, **options)

    def _list(self) -> str:
        reply = json.loads(self._call().data)
        with self._lock:
            self._objects = {item["metadata"]["uid"]: item for item in reply["items"]}
        self._changed.set()
        return str(reply["metadata"]["resourceVersion"])

    def _follow(self, version: str) -> None:
        """Returns when the server no longer has that version."""
        while True:
            stream = self._call(watch=True, resource_version=version, timeout_seconds=WATCH_SECONDS)
            for event in map(json.loads, stream):
                if event["type"] == "ERROR":
                    return
                metadata = event["object"]["metadata"]
                version = metadata["resourceVersion"]
                with self._lock:
                    assert self._objects is not None
                    self._objects[metadata["uid"]] = event["object"]
                    if event["type"] == "DELETED":
                        del self._objects[metadata["uid"]]
                self._changed.set()


def freeflow(program: Path, *arguments: str, text: str = "") -> str:
    done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True)
    if done.returncode != 0:
        raise ValueError(done.stderr.strip())
    return done.stdout


def without_blanks(tree: Any) -> Any:
    """A key with no value means what its absence does."""
    if isinstance(tree, dict):
        return {key: without_blanks(value) for key, value in tree.items() if value != ""}
    return list(map(without_blanks, tree)) if isinstance(tree, list) else tree


class Applier:
    def __init__(self, program: Path, base_file: Path | None) -> None:
        self._program = program
        self._base_file = base_file
        self._base_text: str | None = None
        self._base: Object | None = None if base_file else {}
        self._applied: Object | None = None
        self._warned: set[str] = set()

    def _read_base(self, path: Path) -> None:
        """`freeflow` checks the file, and names the line of a fault."""
        text = path.read_text(encoding="utf-8-sig")
        if text != self._base_text:
            freeflow(self._program, "apply", "--dry-run", "-f", "-", text=text)
            # All values stay text, so a name such as `no` or `007` keeps its spelling.
            self._base = without_blanks(yaml.load(text.replace("\u00a0", " "), yaml.BaseLoader))
            self._base_text = text

    def apply(self, mirrors: list[Mirror], again: bool) -> bool:
        """False if it is worth another try."""
        warnings = []
        try:
            if self._base_file:
                self._read_base(self._base_file)
        except (OSError, ValueError, yaml.YAMLError) as error:
            warnings.append(f"{self._base_file} is not taken up: {error}")
        lists = [objects for mirror in mirrors if (objects := mirror.objects()) is not None]
        ready = self._base is not None and len(lists) == len(mirrors)
        if ready:
            result = translate(self._base or {}, *lists)
            warnings += result.warnings
            try:
                self._write(result.policy, again)
            except ValueError as error:
                warnings.append(f"the policy stays as it was: {error}")
                ready = False
        for warning in sorted(set(warnings) - self._warned):
            log.warning("%s", warning)
        self._warned = set(warnings)
        return ready

    def _write(self, policy: Object, again: bool) -> None:
        if again or policy != self._applied:
            freeflow(self._program, "apply", "-f", "-", text=json.dumps(policy))
        if policy != self._applied:
            log.info("applied a policy of %d tenants", len(policy["tenants"]))
        self._applied = policy


def main(program: Path) -> int:
    parser = argparse.ArgumentParser(prog="kubernetes-controller", description=__doc__)
    parser.add_argument(
        "--base", type=Path, metavar="FILE", help="a policy to add the cluster's to"
    )
    parser.add_argument("--kubeconfig", metavar="FILE", help="by default, the pod's own account")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    try:
        if options.kubeconfig:
            kubernetes.config.load_kube_config(options.kubeconfig)
        else:
            kubernetes.config.load_incluster_config()
    except (kubernetes.config.ConfigException, OSError, yaml.YAMLError) as error:
        print(f"no way to the API server ({error}); check --kubeconfig", file=sys.stderr)
        return 1

    core, networking = kubernetes.client.CoreV1Api(), kubernetes.client.NetworkingV1Api()
    changed = threading.Event()
    mirrors = [
        Mirror("namespaces", core.list_namespace, changed),
        Mirror("pods", core.list_pod_for_all_namespaces, changed),
        Mirror("NetworkPolicies", networking.list_network_policy_for_all_namespaces, changed),
    ]
    for mirror in mirrors:
        mirror.start()
    applier = Applier(program, options.base)
    resync_at = 0.0
    while True:
        changed.wait(max(resync_at - time.monotonic(), 0))
        changed.clear()
        due = time.monotonic() >= resync_at
        if not applier.apply(mirrors, again=due):
            resync_at = time.monotonic() + RETRY_SECONDS
        elif due:
            resync_at = time.monotonic() + RESYNC_SECONDS
        time.sleep(LEAST_SECONDS_BETWEEN_POLICIES)
