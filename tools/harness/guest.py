"""Runs a command in a QEMU guest that has kernel SoftRoCE as rxe0.

The guest sees this machine's files under a scratch layer, and has no network link to it. Its
/var/tmp is an empty disk.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from tools.harness import guest_image
from tools.harness.host import RunError

FAILED = 125
BOOTS = 3


class EmulatorError(RunError):
    """QEMU 7.2 now and then lets one processor run code that the other is patching."""

    def __init__(self, message: str, *, started: bool) -> None:
        super().__init__(message)
        self.started = started


def softroce_of_this_host() -> str | None:
    """Only SoftRoCE devices have a `parent`, which is their network interface."""
    parents = sorted(Path("/sys/class/infiniband").glob("*/parent"))
    return parents[0].parent.name if parents else None


def _has_kvm() -> bool:
    """Some virtual machines have /dev/kvm but not the processor's support behind it."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return os.access("/dev/kvm", os.R_OK | os.W_OK) and ("vmx" in flags or "svm" in flags)


def _option(path: Path) -> str:
    return str(path).replace(",", ",,")


def _export(path: Path, tag: str, *extra: str) -> list[str]:
    options = ["local", f"path={_option(path)}", f"mount_tag={tag}", "security_model=none", *extra]
    return ["-virtfs", ",".join([*options, "multidevs=remap"])]


def qemu_command(
    control: Path, share: Path | None, memory: str, outputs: Sequence[object]
) -> list[str]:
    """`outputs` are the files for the command's stdout and stderr."""
    command = [
        *["qemu-system-x86_64", "-nodefaults", "-display", "none"],
        *["-accel", "kvm" if _has_kvm() else "tcg,thread=multi", "-cpu", "max"],
        *["-m", memory, "-kernel", str(control / "kernel"), "-initrd", str(control / "initramfs")],
        # On a busy host the kernel would give up on the TSC, and patch its running scheduler.
        *["-append", "console=ttyS0 panic=-1 oops=panic quiet mitigations=off tsc=reliable"],
        *["-serial", f"file:{control / 'console'}", "-device", "virtio-serial-pci"],
        *["-drive", f"file={_option(control / 'disk')},format=raw,if=virtio,cache=unsafe"],
        *_export(Path("/"), "host", "readonly=on"),
        *_export(control, "control"),
        *(_export(share, "share") if share else []),
    ]
    for number, path in enumerate(outputs, 1):
        command += ["-chardev", f"file,id=out{number},path={path}"]
        command += ["-device", f"virtserialport,chardev=out{number},nr={number}"]
    return command


def write_job(
    control: Path,
    command: Sequence[str],
    share: Path | None,
    cwd: Path,
    variables: Mapping[str, str],
) -> None:
    shutil.copy(Path(__file__).with_name("guest_boot.sh"), control / "boot")
    image = guest_image.ensure()  # whose folder QEMU's user may not be able to enter
    shutil.copy(image.kernel, control / "kernel")
    shutil.copy(image.initramfs, control / "initramfs")
    guest_image.make_disk(control / "disk")
    environment = [f"{name}={value}" for name, value in variables.items()]
    words = shlex.join(["env", "-i", "--", *environment, "setsid", "--", *command])
    # With `exit` after it, the command does not replace the shell as process 1.
    script = f"cd {shlex.quote(str(cwd))} && {words}\nexit\n"
    (control / "command").write_bytes(os.fsencode(script))
    if share:
        (control / "share").write_bytes(os.fsencode(share))


def _relay(source: int, target: int) -> None:
    with open(source, "rb", buffering=0) as reader:
        while chunk := reader.read(65536):
            try:
                while chunk:
                    chunk = chunk[os.write(target, chunk) :]
            except BrokenPipeError:
                continue  # the guest must not block


def run(
    command: Sequence[str],
    *,
    cwd: Path,
    share: Path | None = None,
    memory: str = "3G",
    seconds: float | None = None,
    repeatable: bool = False,
) -> int:
    """Returns the command's status. Its output goes to this process's. `share` is writable.

    If the emulator crashes the guest, it boots again, unless the command had started and is not
    `repeatable`.
    """
    for _ in range(BOOTS - 1):
        try:
            return _boot(command, cwd, share, memory, seconds)
        except EmulatorError as error:
            if error.started and not repeatable:
                raise
            print("The emulator crashed the guest; booting again.", file=sys.stderr)
    return _boot(command, cwd, share, memory, seconds)


def _boot(
    command: Sequence[str], cwd: Path, share: Path | None, memory: str, seconds: float | None
) -> int:
    if not shutil.which("qemu-system-x86_64"):
        raise RunError("QEMU is missing; run `tools/setup guest`")
    with ExitStack() as stack:
        control = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="freeflow-guest-")))
        write_job(control, command, share, cwd, os.environ)
        outputs = []
        for target in (1, 2):
            reading_end, writing_end = os.pipe()
            relay = threading.Thread(target=_relay, args=(reading_end, target))
            relay.start()
            stack.callback(relay.join)
            stack.callback(os.close, writing_end)
            outputs.append(writing_end)
        qemu = ["setpriv", "--pdeathsig", "KILL"]
        qemu += qemu_command(control, share, memory, [f"/proc/self/fd/{fd}" for fd in outputs])
        qemu += ["-no-reboot", "-smp", "2"]
        cause = "stopped before the command ended"
        try:
            subprocess.run(qemu, stdin=subprocess.DEVNULL, pass_fds=outputs, timeout=seconds)
        except subprocess.TimeoutExpired:
            cause = f"was still running after {seconds:g} s"
        if (control / "status").exists():
            return int((control / "status").read_text())
        console = control / "console"
        log = console.read_text(errors="replace") if console.exists() else ""
        started = (control / "started").exists()
    message = f"the guest {cause}. Its console said:\n{log[-4000:]}"
    raise EmulatorError(message, started=started) if "Oops: int3" in log else RunError(message)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tools/guest",
        description=__doc__,
        epilog="example: tools/guest sh -c 'ib_write_bw & sleep 1; ib_write_bw 10.99.0.1'",
    )
    parser.add_argument("--share", type=Path, metavar="DIR", help="a folder that CMD can write to")
    parser.add_argument("--memory", default="3G", help="default: %(default)s")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="stop the guest then")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="CMD...")
    arguments = parser.parse_args()
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        parser.error("name a command to run")
    if arguments.share and not arguments.share.is_dir():
        parser.error(f"{arguments.share} is not a folder")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return run(
            command,
            cwd=Path.cwd(),
            share=arguments.share and arguments.share.resolve(),
            memory=arguments.memory,
            seconds=arguments.timeout,
        )
    except RunError as error:
        print(f"tools/guest: {error}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
