"""Runs `mpirun ARGUMENTS...` on two hosts that are network namespaces.

Start it under UNSHARE, so that it is alone in namespaces of its own and all ends with it. MPI's
messages use the link "data". Its launcher has another, so that it can still report after a cut.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

UNSHARE = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
LINKS = {"control": "10.0.0", "data": "10.0.1"}


def main():
    holder = ["unshare", "--net", "--uts", "sh", "-c", "echo; exec sleep infinity"]
    far = subprocess.Popen(holder, stdout=subprocess.PIPE)
    far.stdout.readline()
    enter = f"nsenter --target {far.pid} --net --uts"

    def run(command):
        subprocess.run(command.split(), check=True)

    for link in LINKS:
        run(f"ip link add name {link} type veth peer name {link} netns {far.pid}")
    for number, (name, prefix) in enumerate({"near": "", "far": enter}.items(), 1):
        run(f"{prefix} hostname {name}")
        run(f"{prefix} ip link set lo up")
        for link, network in LINKS.items():
            run(f"{prefix} ip address add {network}.{number}/24 dev {link}")
            run(f"{prefix} ip link set dev {link} up")

    with tempfile.TemporaryDirectory() as folder:
        # It takes the place of ssh: a host, then a command for its shell.
        agent = Path(folder) / "agent"
        agent.write_text(f'#!/bin/sh\nshift\nexec {enter} sh -c "$*"\n')
        agent.chmod(0o700)
        settings = {
            "plm_rsh_agent": agent,
            "oob_tcp_if_include": "control",
            "btl": "self,tcp",
            "btl_tcp_if_include": "data",
            "orte_tmpdir_base": folder,
        }
        environment = os.environ | {f"OMPI_MCA_{k}": str(v) for k, v in settings.items()}
        hosts = ",".join(f"{LINKS['control']}.{number}" for number in (1, 2))
        return subprocess.run(
            ["mpirun", "--host", hosts, *sys.argv[1:]], env=environment
        ).returncode


if __name__ == "__main__":
    sys.exit(main())
