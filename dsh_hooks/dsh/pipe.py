"""Run by the bridge in place of the host: joins its stdio to the host in the launching process."""

import os
import signal
import socket
import sys
import threading


def _upstream(connection: socket.socket) -> None:
    while data := os.read(0, 65536):
        connection.sendall(data)
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for dsh.
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.sendall(f"{sys.argv[2]}\n".encode())
        threading.Thread(target=_upstream, args=(link,), daemon=True).start()
        while received := link.recv(65536):
            sys.stdout.buffer.write(received)
            sys.stdout.buffer.flush()
