"""Two machines on this one: each has its own network, mounts, /dev/shm and process ids.

The namespaces have no names, and the veth pair is made inside them, so nothing outlives the
test and nothing is added to this machine's own network.
"""

import contextlib
import shlex
import subprocess

from tests.support import script_environment

ADDRESSES = "10.0.0.1", "10.0.0.2"
UNSHARE = "unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "link0",
    "OMP_NUM_THREADS": "1",
    # The agent's store outlives a restart, and a rank could read its peer's old address there.
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
}


def start(command, address, folder, log):
    """It prints a line once it is in its namespaces, and waits for one before it uses `link`."""
    steps = [
        "mount -t tmpfs -o size=64m tmpfs /dev/shm",
        f"hostname {address}",  # which torchrun gives to the other agent, where no DNS knows it
        "echo",
        "read line",
        "ip link set lo up",
        f"ip address add {address}/24 dev link0",
        "ip link set link0 up",
        f"exec {shlex.join(command)} >&2",
    ]
    return subprocess.Popen(
        [*UNSHARE, "sh", "-c", " && ".join(steps)],
        cwd=folder,
        env=script_environment(**ENVIRONMENT),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
    )


@contextlib.contextmanager
def two_machines(commands, folder):
    """A process for each command. Killing one ends everything on its machine at once."""
    with contextlib.ExitStack() as stack:
        machines = []
        for command, address in zip(commands, ADDRESSES, strict=True):
            log = stack.enter_context(open(folder / f"{address}.log", "w"))
            machines.append(stack.enter_context(start(command, address, folder, log)))
            stack.callback(machines[-1].kill)
            assert machines[-1].stdout.readline(), "making namespaces needs root"
            # Or a machine's end would take the veth pair, and the other's address, with it.
            stack.enter_context(open(f"/proc/{machines[-1].pid}/ns/net"))
        one, other = (["name", "link0", "netns", str(machine.pid)] for machine in machines)
        subprocess.run(["ip", "link", "add", *one, "type", "veth", "peer", *other], check=True)
        for machine in machines:
            machine.stdin.write(b"\n")
            machine.stdin.flush()
        yield machines
