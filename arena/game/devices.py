"""Decides how many processes share each GPU, and binds a worker to one."""

import math
import os
from collections.abc import Callable

from arena.core.players.registry import build
from arena.runs.trust import list_leaves

from .scenario import Scenario


def estimate_lane_megabytes(scenario: Scenario) -> list[float]:
    """Return the GPU memory of each lane that uses torch. It is infinite where a player declares none."""
    if scenario.model_copy(update={"detectors": {}}).uses_torch():
        return [math.inf]
    return [
        build("detector", spec).capabilities.gpu_megabytes
        for name, spec in scenario.detectors.items()
        if scenario.model_copy(update={"detectors": {name: spec}}).uses_torch()
    ]


def list_gpu_slots(scenario: Scenario, process_megabytes: float) -> list[str | None]:
    """Return a GPU for each process that can run at once, alternating between the GPUs.

    A GPU is a value of CUDA_VISIBLE_DEVICES, or None if the players choose. A CPU has no slots.
    """
    import torch

    leaves = list_leaves(scenario.model_dump(mode="json"))
    names_a_gpu = any(key == "device" and str(value).startswith("cuda:") for key, value in leaves)
    if names_a_gpu or torch.backends.mps.is_available():
        return [None]
    indices = range(torch.cuda.device_count())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, indices))).split(",")
    capacities = [max(1, torch.cuda.mem_get_info(index)[0] / 1e6 // process_megabytes) for index in indices]
    return [
        visible[index]
        for slot in range(scenario.processes_per_gpu)
        for index in indices
        if slot < capacities[index]
    ]


def call_on_gpu[T](gpu: str | None, function: Callable[[], T]) -> T:
    """Call `function` in a worker that has not used CUDA. `torch.cuda.set_device` binds only one thread."""
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    return function()
