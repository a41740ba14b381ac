"""Running Ray where it can reach only loopback: a head node asks cloud metadata addresses."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

_SET_FLAGS, _UP = 0x8914, 1
# With its own process ids too, so that nothing Ray starts outlives the script.
_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def command(*arguments):
    """None where no such namespace can be made."""
    for prefix in (_UNSHARE, [*_UNSHARE, "--map-root-user"]):
        try:
            subprocess.run([*prefix, "true"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return [*prefix, sys.executable, *arguments]
    return None


def enter():
    """Call it before starting Ray."""
    with open("/proc/net/route") as routes:
        isolated = os.getpid() == 1 and len(routes.readlines()) <= 1
    if not isolated:
        sys.exit("refusing to start Ray outside a namespace of its own")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
