"""Starts a job under torchrun, on loopback."""

import json
import socket
import subprocess
import sys

from tests.support import script_environment


def torchrun(folder, job, *arguments, ranks):
    """What each rank wrote to rank<N>.json."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", job.__file__, *arguments]
    environment = script_environment(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    with subprocess.Popen(command, cwd=folder, env=environment) as launcher:
        try:
            assert launcher.wait(170) == 0
        finally:
            launcher.terminate()  # unlike a kill, this ends the ranks too
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(ranks)]
