"""Machines made of network namespaces, joined by slow links and to nothing else. Linux, as root.

Each has one TUN device. A relay holds every packet for a while, so the kernel needs no netem.
"""

import fcntl
import os
import select
import socket
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_MTU = 60_000  # Large packets, since the relay is in Python.
_DESTINATION = slice(16, 20)  # In an IPv4 header.


class Machine(NamedTuple):
    name: str  # Of its namespace.
    address: str

    @property
    def device(self) -> str:
        return f"link{self.address.rpartition('.')[2]}"

    def ip(self, *arguments: Any) -> None:
        subprocess.run(["ip", "-n", self.name, *map(str, arguments)], check=True)

    def set_link(self, is_up: bool) -> None:
        """Its peers are told nothing: their packets are lost."""
        self.ip("link", "set", self.device, "up" if is_up else "down")

    @contextmanager
    def running(
        self, *arguments: Any, private: Sequence[Path] = (), **options: Any
    ) -> Iterator[subprocess.Popen[str]]:
        """Python with these arguments. It sees an empty disk of its own at each private folder."""
        mount = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift'
        # It is killed when its parent ends, however that happens.
        command = ["ip", "netns", "exec", self.name, "setpriv", "--pdeathsig", "KILL"]
        command += ["unshare", "--mount", "sh", "-c", f'{mount}; exec "$@"', "sh", *private, "--"]
        command += [sys.executable, *arguments]
        with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
            try:
                yield process
            finally:
                process.kill()


@contextmanager
def machines(n_machines: int, delay: float) -> Iterator[list[Machine]]:
    """A packet takes `delay` seconds from any one to any other."""
    made = [Machine(f"dtree-{os.getpid()}-{i}", f"10.77.0.{i + 1}") for i in range(n_machines)]
    with ExitStack() as stack:
        for machine in made:
            subprocess.run(["ip", "netns", "add", machine.name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", machine.name])
        addresses = [machine.address for machine in made]
        started = made[0].running("-m", __name__, delay, *addresses, stdout=subprocess.PIPE)
        if not stack.enter_context(started).stdout.readline():
            raise RuntimeError("The relay could not make its TUN devices.")
        for machine in made:
            made[0].ip("link", "set", machine.device, "mtu", _MTU, "netns", machine.name)
            machine.ip("address", "add", f"{machine.address}/24", "dev", machine.device)
            machine.ip("link", "set", "lo", "up")
            machine.set_link(True)
        yield made


def _relay(delay: float, addresses: Sequence[str]) -> None:
    links = {}
    for address in addresses:
        link = links[socket.inet_aton(address)] = os.open("/dev/net/tun", os.O_RDWR)
        name = Machine("", address).device.encode()
        fcntl.ioctl(link, _TUNSETIFF, struct.pack("16sH22x", name, _TUN_WITHOUT_HEADER))
    print("ready", flush=True)
    held: deque[tuple[float, bytes]] = deque()
    while True:
        timeout = max(held[0][0] - time.monotonic(), 0) if held else None
        for link in select.select(links.values(), [], [], timeout)[0]:
            held.append((time.monotonic() + delay, os.read(link, _MTU)))
        while held and held[0][0] <= time.monotonic():
            packet = held.popleft()[1]
            with suppress(KeyError, OSError):  # For nobody here, or for a link that is down.
                os.write(links[packet[_DESTINATION]], packet)


if __name__ == "__main__":
    _relay(float(sys.argv[1]), sys.argv[2:])
