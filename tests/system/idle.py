"""Containers that only hold their names and addresses, commands that may fail, and probes of IP."""


def idle(host, **options):
    container = host.start(["sh", "-c", "echo up; read -r _"], **options)
    line = container.stdout.readline()
    assert line == "up\n", line
    return container


def outcome(process, seconds=60):
    output, _ = process.communicate(timeout=seconds)
    return process.returncode, output


def _knock(address):
    """A refusal shows that the address answers."""
    return f"timeout 2 bash -c ': </dev/tcp/{address}/9' 2>&1 | grep -c -m1 refused"


def answers(host, address, **options):
    """To a new container."""
    return outcome(host.start(["sh", "-c", _knock(address)], **options))[1] == "1\n"


def reaches(shell, address):
    """From a container whose command is bash."""
    print(_knock(address), file=shell.stdin, flush=True)
    return int(shell.stdout.readline()) == 1
