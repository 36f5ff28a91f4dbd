"""Runs commands in a guest, over a TCP port that QEMU forwards from the host's loopback.

In the guest: guest_shell.py SECRET_FILE. On the host: guest_shell.py SECRET_FILE PORT COMMAND...
The second passes its input and output on, and exits with the command's status.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

GUEST_PORT = 7000
LOST = 125
END = b"\xff"  # the status follows. No text has this byte.


def serve_one(connection: socket.socket, secret: str) -> None:
    with connection, suppress(OSError, ValueError):
        # Unbuffered, since the command reads what follows.
        given, command = json.loads(connection.makefile("rb", buffering=0).readline())
        if given == secret:
            stream = connection.fileno()
            status = subprocess.call(command, stdin=stream, stdout=stream, stderr=stream)
            connection.sendall(END + bytes([128 - status if status < 0 else status]))
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(65536):  # unread input would reset the connection
                pass


def serve(secret: str) -> None:
    with socket.create_server(("", GUEST_PORT)) as listener:
        print("serving", flush=True)
        while True:
            threading.Thread(target=serve_one, args=(listener.accept()[0], secret)).start()


def pass_input(connection: socket.socket) -> None:
    with suppress(OSError):
        while chunk := os.read(0, 65536):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)


def run(secret: str, port: int, command: list[str]) -> int:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(json.dumps([secret, command]).encode() + b"\n")
    threading.Thread(target=pass_input, args=(connection,), daemon=True).start()
    while chunk := connection.recv(65536):
        text, end, status = chunk.partition(END)
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
        if end:
            return (status or connection.recv(1))[0]
    return LOST


if __name__ == "__main__":
    shared_secret = Path(sys.argv[1]).read_text()
    if len(sys.argv) == 2:
        serve(shared_secret)
    sys.exit(run(shared_secret, int(sys.argv[2]), sys.argv[3:]))
