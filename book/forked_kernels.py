"""Runs a module whose Jupyter kernels are forked from one server: `python forked_kernels.py MODULE ARGS`.

A new kernel spends about ten seconds on imports, which is more than most chapters compute. The server
imports `preload` once, and each notebook still gets a process of its own.
"""

import os
import runpy
import sys
from importlib.metadata import EntryPoint
from multiprocessing import set_forkserver_preload
from multiprocessing.context import ForkServerProcess

from jupyter_client.provisioning import KernelProvisionerFactory, LocalProvisioner
lazy from ipykernel.kernelapp import IPKernelApp


def run_kernel(connection_file: str, working_directory: str) -> None:
    """Serve the client of `connection_file` until it shuts the kernel down, or the fork server exits."""
    os.chdir(working_directory)
    IPKernelApp.launch_instance(["-f", connection_file], parent_handle=os.getppid(), log_level="CRITICAL")


class KernelProcess(ForkServerProcess):
    """A process with the members of `subprocess.Popen` that `LocalProvisioner` uses."""

    stdin = stdout = stderr = None

    def poll(self) -> int | None:
        return self.exitcode

    def wait(self) -> int | None:
        self.join()
        return self.exitcode

    def send_signal(self, signal_number: int) -> None:
        if self.is_alive():
            os.kill(self.pid, signal_number)


class ForkingProvisioner(LocalProvisioner):
    """Starts a kernel of this Python environment by forking."""

    async def launch_kernel(self, cmd: list[str], cwd: str | None = None, **_: object) -> dict:
        self.process = KernelProcess(target=run_kernel, args=(self.parent.connection_file, cwd or "."))
        self.process.start()
        return self.connection_info


if __name__ == "__main__":
    if sys.platform == "linux":  # macOS's system libraries do not support forking
        set_forkserver_preload(["preload"], on_error="fail")
        factory = KernelProvisionerFactory.instance(default_provisioner_name="forking")
        factory.provisioners["forking"] = EntryPoint("forking", "__main__:ForkingProvisioner", "")
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
