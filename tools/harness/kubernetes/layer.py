"""Packs files of this machine as an image of one layer."""

from __future__ import annotations

import hashlib
import io
import json
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from tools.harness.host import RunError
from tools.harness.kubernetes.programs import SYSTEM_PATH

MERGED_INTO_USR = ["bin", "lib", "lib64", "sbin"]


@dataclass(frozen=True)
class Image:
    tag: str
    archive: Path  # for `ctr images import`, `docker load` and `podman load`


def libraries_of(files: Iterable[Path | str]) -> set[Path]:
    """With the loader. Scripts and static programs need none."""
    # ldd's status is 1 if any file is not a dynamic program.
    done = subprocess.run(["ldd", *files], capture_output=True, text=True)
    return set(map(Path, re.findall(r"(/\S+) \(0x", done.stdout)))


def _entry(name: str, mode: int, kind: bytes = tarfile.REGTYPE, size: int = 0) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.mode, entry.type, entry.size = mode, kind, size
    return entry


class Layer:
    """A root file system with Debian's merged /usr. A later file replaces one of the same path."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[tarfile.TarInfo, Path | bytes | None]] = {}
        for name in MERGED_INTO_USR:
            self.add_folder(f"/usr/{name}")
            self.add_link(f"/{name}", f"usr/{name}")

    def add_folder(self, path: str, mode: int = 0o755) -> None:
        self._add(path, mode, tarfile.DIRTYPE, None)

    def add_link(self, path: str, target: str) -> None:
        self._add(path, 0o777, tarfile.SYMTYPE, None).linkname = target

    def add_text(self, path: str, text: str, mode: int = 0o644) -> None:
        self._add(path, mode, tarfile.REGTYPE, text.encode()).size = len(text.encode())

    def add_file(self, path: str, source: Path, mode: int | None = None) -> None:
        """Follows a link."""
        if not source.exists():
            raise RunError(f"{source} is missing; run `tools/setup run guest test`")
        status = source.stat()
        mode = mode or (0o755 if status.st_mode & 0o100 else 0o644)
        self._add(path, mode, tarfile.REGTYPE, source).size = status.st_size

    def copy(self, files: Iterable[Path]) -> None:
        """Each keeps its path."""
        for file in files:
            self.add_file(str(file), file)

    def copy_with_libraries(self, files: Sequence[Path]) -> None:
        self.copy([*files, *libraries_of(files)])

    def pack(self, folder: Path, tag: str, command: Sequence[str]) -> Image:
        folder.mkdir(parents=True, exist_ok=True)
        image = Image(tag, folder / (re.sub(r"\W", "-", tag) + ".tar"))
        with tempfile.TemporaryFile() as layer, tarfile.open(image.archive, "w") as archive:
            self._write(layer)
            size = layer.tell()
            layer.seek(0)
            digest = hashlib.file_digest(layer, "sha256").hexdigest()  # type: ignore[arg-type]
            layer.seek(0)
            archive.addfile(_entry("layer.tar", 0o644, size=size), layer)
            for name, value in _metadata(tag, command, digest).items():
                data = json.dumps(value).encode()
                archive.addfile(_entry(name, 0o644, size=len(data)), io.BytesIO(data))
        return image

    def _add(self, path: str, mode: int, kind: bytes, data: Path | bytes | None) -> tarfile.TarInfo:
        place = PurePosixPath(path.lstrip("/"))
        if len(place.parts) > 1 and place.parts[0] in MERGED_INTO_USR:
            place = "usr" / place
        for parent in map(str, place.parents[:-1]):
            self._entries.setdefault(parent, (_entry(parent, 0o755, tarfile.DIRTYPE), None))
        entry = _entry(str(place), mode, kind)
        self._entries[entry.name] = (entry, data)
        return entry

    def _write(self, file: IO[bytes]) -> None:
        with tarfile.open(fileobj=file, mode="w") as layer:
            for _, (entry, data) in sorted(self._entries.items()):
                content = data.read_bytes() if isinstance(data, Path) else data
                layer.addfile(entry, io.BytesIO(content or b""))


def _metadata(tag: str, command: Sequence[str], digest: str) -> dict[str, object]:
    return {
        "config.json": {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Env": [f"PATH={SYSTEM_PATH}"], "Cmd": command},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        },
        "manifest.json": [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}],
    }
