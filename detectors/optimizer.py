"""AdamW for a network that computes in bfloat16. Import it only behind the `neural` extra."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

_SHARD_SIZE = 7_000_000  # parameters; about one layer of BERT


class _Shard:
    """Consecutive parameters in flat buffers, so that a few kernels update them all."""

    def __init__(self, parameters: list[Tensor], **adam_options: Any) -> None:
        self.parameters = parameters
        self.master_weights = torch.nn.utils.parameters_to_vector(parameters).detach()
        self.working_weights = self.master_weights.bfloat16()
        self.pending_count = 0  # gradients that the backward pass has yet to compute
        self._optimizer = torch.optim.AdamW([self.master_weights], fused=True, **adam_options)

    def bind_parameters(self, weights: Tensor) -> None:
        views = weights.split([parameter.numel() for parameter in self.parameters])  # type: ignore[no-untyped-call]
        for parameter, view in zip(self.parameters, views, strict=True):
            parameter.data = view.view_as(parameter)

    def update_weights(self) -> None:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        self.master_weights.grad = torch.cat([gradient.flatten() for gradient in gradients]).float()
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.working_weights.copy_(self.master_weights)


class OverlappedAdamW:
    """Keeps float32 master weights, and updates each layer on a second stream during the backward pass.

    Autocast would launch a cast for every weight, gradient and normalisation, and then wait for the update.
    """

    def __init__(self, parameters: Sequence[Tensor], **adam_options: Any) -> None:
        groups: list[list[Tensor]] = [[]]
        for parameter in parameters:
            if sum(map(torch.numel, groups[-1])) >= _SHARD_SIZE:
                groups.append([])
            groups[-1].append(parameter)
        self._shards = [_Shard(group, **adam_options) for group in groups]
        self._backend: Any = torch.get_device_module(device := parameters[0].device)
        self._stream = self._backend.Stream(**{"device": device} if device.type == "cuda" else {})

    @contextmanager
    def use_working_weights(self) -> Iterator[None]:
        """Make the parameters bfloat16 copies of the master weights, as `minimize_loss` requires."""
        for shard in self._shards:
            shard.bind_parameters(shard.working_weights)
        try:
            yield
        finally:
            for shard in self._shards:
                shard.bind_parameters(shard.master_weights)

    def minimize_loss(self, loss: Tensor) -> None:
        """Run the backward pass from `loss`, and take one step."""
        with ExitStack() as hooks:
            for shard in self._shards:
                shard.pending_count, hook = len(shard.parameters), partial(self._count_gradient, shard)
                for parameter in shard.parameters:
                    hooks.enter_context(parameter.register_post_accumulate_grad_hook(hook))  # type: ignore[no-untyped-call]
            loss.backward()  # type: ignore[no-untyped-call]
        self._backend.current_stream().wait_stream(self._stream)
        for shard in self._shards:
            if shard.pending_count:  # the loss does not depend on some of its parameters
                shard.update_weights()
            for parameter in shard.parameters:
                parameter.grad = None

    def _count_gradient(self, shard: _Shard, _parameter: Tensor) -> None:
        shard.pending_count -= 1
        if not shard.pending_count:
            self._stream.wait_stream(self._backend.current_stream())
            with self._backend.stream(self._stream):
                shard.update_weights()
