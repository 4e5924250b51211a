"""The NVIDIA cards that this user may use, through NVML."""

import os
from functools import cache
from typing import Any

import pynvml

from nican.protocol.requests import Gpu


def usable_gpus() -> tuple[Gpu, ...]:
    """Numbered as CUDA numbers them for ranks, which start with CUDA_DEVICE_ORDER=PCI_BUS_ID."""
    gpus = []
    for index, handle in enumerate(_visible()):
        try:
            name = pynvml.nvmlDeviceGetName(handle)
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        except pynvml.NVMLError:
            continue
        gpus.append(Gpu(index=index, name=name, free_memory_bytes=memory.free))
    return tuple(gpus)


@cache
def _visible() -> list[Any]:
    handles: list[Any] = []
    try:
        pynvml.nvmlInit()
        every = ",".join(map(str, range(pynvml.nvmlDeviceGetCount())))
        for word in os.environ.get("CUDA_VISIBLE_DEVICES", every).split(","):
            if word.strip().isdigit():
                handles.append(pynvml.nvmlDeviceGetHandleByIndex(int(word)))
            else:
                handles.append(pynvml.nvmlDeviceGetHandleByUUID(word.strip()))
    except pynvml.NVMLError:
        pass  # There is no driver, or the list has an invalid entry, which ends it for CUDA too.
    return handles
