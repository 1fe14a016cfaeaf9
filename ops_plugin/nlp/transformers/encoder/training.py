"""The forward and backward pass on packed spans. Gradients are added to those of the module's parameters."""

from collections.abc import Callable, Sequence

import numpy
import torch
from thinc.api import Ops
from torch import Tensor, nn

from ....device.base import Device
from ....ops.tables import add_rows
from .attention import PaddedAttention
from .layers import Products, encode, look_up
from .network import Network
from .predicting import Job, new_outputs
from .slabs import Slab, SlabInputs, Spans, slabs_of
from .tensors import as_array, as_tensor, working_on

# Takes a gradient for each output.
Backward = Callable[[Sequence[Tensor]], None]


class _SlabPass:
    def __init__(self, ops: Ops, device: Device, network: Network, slab: Slab, job: Job) -> None:
        self._ops, self._device, self._embeddings, self._slab = ops, device, network.embeddings, slab
        self.inputs = SlabInputs.within(as_tensor(device, device.upload(slab.pack())), slab.n_pieces)
        # Autograd starts from here. For the tables it would make a whole new gradient in each pass.
        with torch.no_grad():
            self._looked_up = look_up(network.embeddings, self.inputs)
        attend, products = PaddedAttention(device, slab.lengths), Products(job.dtype)
        with torch.enable_grad():
            states = list(encode(network, self._looked_up.requires_grad_(), products, attend, is_train=True))
        self.states = states if job.all_layers else states[-1:]

    def backward(self, gradients: Sequence[Tensor], share_power: int) -> None:
        shares, targets = self.inputs.shares**share_power, self.inputs.targets
        torch.autograd.backward(self.states, [each.index_select(0, targets) * shares for each in gradients])
        slab, (words, positions, types, *_) = self._slab, self._embeddings
        for table, rows in (words, slab.ids), (positions, slab.positions), (types, slab.types):
            if table is not None and table.weight.requires_grad:
                self._add_to_table(table, rows)

    def _add_to_table(self, table: nn.Embedding, rows: numpy.ndarray) -> None:
        device, weight, gradient = self._device, table.weight, self._looked_up.grad
        assert gradient is not None
        keys = device.upload(rows)
        if table.padding_idx is not None and table.padding_idx in rows:
            gradient = gradient * (as_tensor(device, keys) != table.padding_idx).unsqueeze(1)
        if weight.grad is None:
            weight.grad = torch.zeros_like(weight)
        add_rows(device, as_array(self._ops, weight.grad), as_array(self._ops, gradient.contiguous()), keys)


def begin_update(
    ops: Ops, device: Device, network: Network, spans: Spans, job: Job, share_power: int = 1
) -> tuple[list[Tensor], Backward]:
    """Each piece gets the gradient of its target, times its share to this power."""
    with working_on(device):
        outputs, slabs = new_outputs(network, spans, job), slabs_of(spans, network.embeddings)
        passes = [_SlabPass(ops, device, network, slab, job) for slab in slabs]
        for each in passes:
            for output, state in zip(outputs, each.states, strict=True):
                output.index_add_(0, each.inputs.targets, state.detach() * each.inputs.shares)

    def backward(gradients: Sequence[Tensor]) -> None:
        with working_on(device):
            with_spare_row = [nn.functional.pad(gradient, (0, 0, 0, 1)) for gradient in gradients]
            for each in passes:
                each.backward(with_spare_row, share_power)

    return [output[:-1] for output in outputs], backward
