"""`LSTMCell`, `GRUCell` and `RNNCell`."""

from typing import Any

from torch import Tensor, nn

from rondo.torch import _context, _dispatch
from rondo.torch._call import Config
from rondo.torch._dropin import DropIn, check_state

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Cell(DropIn, nn.RNNCellBase):
    def _step(self, cell: str, x: Any, hx: Any) -> Any:
        if not isinstance(x, Tensor):
            return self._trace_as_leaf(x, hx)
        # As in PyTorch, the tensors decide whether there is a bias, and not `self.bias`.
        weights = [weight for weight in self._current_weights(_WEIGHTS) if weight is not None]
        bias, lone_bias = len(weights) == 4, len(weights) == 3
        # Under autocast PyTorch's cell casts the weights once for a whole loop of steps, where we
        # would make, and keep for backward, a copy at every step.
        if lone_bias or _context.is_exporting() or _dispatch.is_autocast(x):
            return super().forward(x, hx)

        is_lstm = cell == "lstm"
        h0, c0 = (hx[0], hx[1]) if is_lstm and hx is not None else (hx, None)
        for tensor in (x, h0, c0):
            if tensor is not None and tensor.dim() not in (1, 2):
                raise ValueError(f"{type(self).__name__}: Expected input and hx to be 1D or 2D")
        batched = x.dim() == 2
        if not batched:
            x, h0, c0 = (None if t is None else t.unsqueeze(0) for t in (x, h0, c0))
        batch, width = x.shape
        if width != self.input_size:
            raise RuntimeError(
                f"input has inconsistent input_size: got {width} expected {self.input_size}"
            )
        if x.dtype is not weights[0].dtype:
            raise RuntimeError(f"The input is {x.dtype}, but the weights are {weights[0].dtype}")
        check_state("hidden", h0, (batch, self.hidden_size), x)
        check_state("cell", c0, (batch, self.hidden_size), x)

        config = Config(cell, self.input_size, self.hidden_size, 1, False, bias, 0, True)
        h, _, c, _ = _dispatch.run(config, (x, h0, c0, None, None, None, None, *weights))
        if not batched:
            h, c = h.squeeze(0), c.squeeze(0) if is_lstm else None
        return (h, c) if is_lstm else h


class LSTMCell(_Cell, nn.LSTMCell):
    """`torch.nn.LSTMCell` on rondo's kernels."""

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        return self._step("lstm", input, hx)


class GRUCell(_Cell, nn.GRUCell):
    """`torch.nn.GRUCell` on rondo's kernels."""

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("gru", input, hx)


class RNNCell(_Cell, nn.RNNCell):
    """`torch.nn.RNNCell` on rondo's kernels."""

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if self.nonlinearity not in ("tanh", "relu"):
            raise RuntimeError(f"Unknown nonlinearity: {self.nonlinearity}")
        return self._step("rnn_tanh" if self.nonlinearity == "tanh" else "rnn_relu", input, hx)
