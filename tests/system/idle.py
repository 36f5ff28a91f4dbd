"""A container that only holds its name and address."""


def idle(host, **options):
    container = host.start(["sh", "-c", "echo up; read -r _"], **options)
    assert container.stdout.readline() == "up\n"
    return container
