"""Moves between a `PackedSequence`'s rows and the padded steps that the kernels take."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


class Packing:
    """Sequences stay in the packed order, longest first."""

    def __init__(self, packed: PackedSequence) -> None:
        sizes, device = packed.batch_sizes, packed.data.device
        self._packed = packed
        self._steps, self._batch = len(sizes), int(sizes[0])
        present = torch.arange(self._batch, device=sizes.device) < sizes[:, None]
        on_host = torch.cat((present.sum(0), present.flatten().nonzero()[:, 0]))
        # One copy to the device serves both.
        on_device = on_host.to(device, non_blocking=True)
        self.lengths, self._rows = on_device[: self._batch], on_device[self._batch :]

    def padded(self) -> Tensor:
        data = self._packed.data
        rows = data.new_zeros(self._steps * self._batch, data.shape[1])
        return rows.index_copy_(0, self._rows, data).view(self._steps, self._batch, -1)

    def pack(self, padded: Tensor) -> PackedSequence:
        return self._packed._replace(data=padded.flatten(0, 1).index_select(0, self._rows))
