"""Replays whole training steps as CUDA graphs. Import it only behind the `neural` extra."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from arena.toolkit.neural import copy_to_device

_Shapes = tuple[tuple[int, ...], ...]


class StepGraphs:
    """One graph of the forward pass, backward pass and optimiser update for each shape of input.

    An eager step spends most of its time launching kernels. A shape's first step still runs eagerly: that
    initialises the optimiser's state and the kernels, and a shape that never recurs is never captured.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # Its priority is above that of the optimiser's stream.
        self._stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]
        self._memory_pool = torch.cuda.graph_pool_handle()  # no step's temporaries outlive it
        self._seen_shapes: set[_Shapes] = set()
        self._graphs: dict[_Shapes, tuple[torch.cuda.CUDAGraph, list[torch.Tensor]]] = {}

    def run_step(self, step_function: Callable[..., None], arrays: Sequence[Any]) -> None:
        """Call `step_function` with `arrays` as tensors. It must be the same function at every call."""
        shapes = tuple(array.shape for array in arrays)
        with torch.cuda.device(self._device):
            if shapes not in self._seen_shapes:
                self._seen_shapes.add(shapes)
                self._warm_up(step_function, arrays)
                return
            if shapes not in self._graphs:
                self._graphs[shapes] = self._capture_graph(step_function, arrays)
            graph, inputs = self._graphs[shapes]
            for tensor, array in zip(inputs, arrays, strict=True):
                tensor.copy_(torch.from_numpy(array).pin_memory(), non_blocking=True)
            graph.replay()

    def _warm_up(self, step_function: Callable[..., None], arrays: Sequence[Any]) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            step_function(*(copy_to_device(array, self._device) for array in arrays))
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture_graph(
        self, step_function: Callable[..., None], arrays: Sequence[Any]
    ) -> tuple[torch.cuda.CUDAGraph, list[torch.Tensor]]:
        graph, inputs = torch.cuda.CUDAGraph(), [copy_to_device(array, self._device) for array in arrays]
        with torch.cuda.graph(graph, self._memory_pool, self._stream, capture_error_mode="thread_local"):
            step_function(*inputs)
        return graph, inputs
