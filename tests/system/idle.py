"""Containers that only hold their names and addresses, and commands that may fail."""


def idle(host, **options):
    container = host.start(["sh", "-c", "echo up; read -r _"], **options)
    assert container.stdout.readline() == "up\n"
    return container


def outcome(process):
    output, _ = process.communicate(timeout=60)
    return process.returncode, output
