"""Real processes for the tests and benchmarks of shared state."""

import socket
import subprocess
from contextlib import suppress

from support import eventually


class RedisServer:
    """A redis-server of its own on a free loopback port, within a `with` block."""

    PASSWORD = "hunter2-hunter2"

    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"redis://:{self.PASSWORD}@127.0.0.1:{self._port}/0"
        options = ["--bind", "127.0.0.1", "--port", str(self._port), "--save", ""]
        self.process = subprocess.Popen(
            ["redis-server", *options, "--requirepass", self.PASSWORD],
            cwd=self._folder,
            stdout=subprocess.DEVNULL,
        )
        eventually(self._listens, 10)
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port), 1):
            return True
