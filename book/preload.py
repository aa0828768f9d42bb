"""What the fork server of `forked_kernels` loads for every kernel. It computes nothing for a chapter."""

import atexit
import gc
import os
from importlib import import_module

from numba.core.registry import cpu_target

MODULES = [
    "ipykernel.kernelapp",
    "kgelib.experiments.on_demand",
    "kgelib.experiments.verdicts",
    "kgelib.report",
    "matplotlib.backends.backend_pdf",
    "torch._dynamo",  # torch.optim imports it on first use
]

for name in MODULES:
    import_module(name)
cpu_target.target_context.refresh()  # numba imports its implementations on the first call of a kernel
gc.freeze()  # otherwise each full collection traverses these modules


@atexit.register
def skip_finalization(server_pid: int = os.getpid()) -> None:
    """End the server at once, because triton's bindings would report the frozen objects as leaks."""
    if os.getpid() == server_pid:
        os._exit(0)
