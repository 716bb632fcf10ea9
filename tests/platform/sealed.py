"""Run by `test_private_ray.py` in a network namespace: watch a program's listeners and packets.

The namespace's only route leads to an interface of its own, so nothing can leave it.
"""

import ipaddress
import json
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

ADDRESS = "192.0.2.2"
_NETWORK = f"""
link set lo up
link add name lan type veth peer name wall
address add {ADDRESS}/24 dev lan
link set lan up
link set wall up
neighbour add 192.0.2.1 lladdr 02:00:00:00:00:01 dev lan
route add default via 192.0.2.1
"""
_IPV4, _DNS = 0x0800, (53).to_bytes(2)


def main(report, *command):
    assert not any(link.isup for link in psutil.net_if_stats().values()), "not in a new namespace"
    Path("resolv.conf").write_text("nameserver 192.0.2.1\noptions timeout:1 attempts:1\n")
    subprocess.run(["mount", "--bind", "resolv.conf", "/etc/resolv.conf"], check=True)
    subprocess.run(["ip", "-batch", "-"], input=_NETWORK, text=True, check=True)
    socket.sethostname(ADDRESS)  # As on most machines, the name stands for the address on the LAN.
    listeners, called = set(), set()
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as wall:
        wall.bind(("wall", _IPV4))
        wall.setblocking(False)
        program, running = subprocess.Popen(command), True
        while running:
            time.sleep(0.1)
            running = program.poll() is None
            listeners |= _listening()
            with suppress(BlockingIOError):
                while True:
                    called.add(_sought(wall.recv(65536)))
    called.discard("1.0.0.127.in-addr.arpa")  # Torch looks up the name of 127.0.0.1.
    exposed = [str(address) for address in listeners if not address.is_loopback]
    found = {"listens": bool(listeners), "exposed": exposed, "called": sorted(called)}
    Path(report).write_text(json.dumps(found))
    sys.exit(program.returncode)


def _sought(packet):
    """Return the address that a packet is for, or the name that it looks up."""
    if packet[22:24] != _DNS:
        return socket.inet_ntoa(packet[16:20])
    return re.sub(rb"[^\w-]", b".", packet[41:].partition(b"\0")[0]).decode()


def _listening():
    hosts = (c.laddr.ip for c in psutil.net_connections("tcp") if c.status == "LISTEN")
    return {ipaddress.ip_address(host.removeprefix("::ffff:")) for host in hosts}


if __name__ == "__main__":
    main(*sys.argv[1:])
