"""Layers that `torch.nn` lacks, each a cell on `scan`. docs/own-cells.md gives their equations."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from rondo.torch._scan import scan

States = tuple[Tensor, ...]


class _NormedGates(nn.Module):
    """Both products of a cell, each with a layer norm over all its gates."""

    def __init__(self, inputs: int, hidden: int, gates: int, bias: bool, eps: float) -> None:
        super().__init__()
        self.weight_ih = _uniform(hidden, gates * hidden, inputs)
        self.weight_hh = _uniform(hidden, gates * hidden, hidden)
        self.norm_ih = nn.LayerNorm(gates * hidden, eps, bias=bias)
        self.norm_hh = nn.LayerNorm(gates * hidden, eps, bias=bias)

    def products(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        return self.norm_ih(F.linear(x, self.weight_ih)), self.norm_hh(F.linear(h, self.weight_hh))


class _LayerNormLSTMCell(_NormedGates):
    def __init__(self, inputs: int, hidden: int, bias: bool, eps: float) -> None:
        super().__init__(inputs, hidden, 4, bias, eps)
        self.norm_c = nn.LayerNorm(hidden, eps, bias=bias)

    def forward(self, state: States, x: Tensor) -> tuple[States, Tensor]:
        i, f, g, o = torch.add(*self.products(x, state[0])).chunk(4, 1)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        h = o.sigmoid() * self.norm_c(c).tanh()
        return (h, c), h


class _LayerNormGRUCell(_NormedGates):
    def __init__(self, inputs: int, hidden: int, bias: bool, eps: float) -> None:
        super().__init__(inputs, hidden, 3, bias, eps)

    def forward(self, state: States, x: Tensor) -> tuple[States, Tensor]:
        (xr, xz, xn), (hr, hz, hn) = (it.chunk(3, 1) for it in self.products(x, state[0]))
        n = torch.tanh(xn + torch.sigmoid(xr + hr) * hn)
        h = n + torch.sigmoid(xz + hz) * (state[0] - n)
        return (h,), h


class _SLSTMCell(nn.Module):
    def __init__(self, inputs: int, hidden: int, bias: bool, heads: int) -> None:
        super().__init__()
        self.weight_ih = _uniform(hidden, 4 * hidden, inputs)
        self.weight_hh = _uniform(hidden, heads, 4, hidden // heads, hidden // heads)
        self.bias = _uniform(hidden, 4 * hidden) if bias else None

    def forward(self, state: States, x: Tensor) -> tuple[States, Tensor]:
        h, c, n, m = state
        by_head = h.unflatten(1, (len(self.weight_hh), -1))
        mixed = torch.einsum("bkj,kgij->bgki", by_head, self.weight_hh).flatten(1)
        i, f, g, o = (F.linear(x, self.weight_ih, self.bias) + mixed).chunk(4, 1)
        decayed = m + F.logsigmoid(f)
        # A fresh state has nothing to keep, and must not let the first n underflow.
        m = torch.where(n > 0, torch.maximum(i, decayed), i)
        keep, admit = torch.exp((decayed - m).clamp(max=0)), torch.exp(i - m)
        c, n = keep * c + admit * g.tanh(), keep * n + admit
        h = o.sigmoid() * c / n
        return (h, c, n, m), h


def _uniform(hidden: int, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-1 / math.sqrt(hidden), 1 / math.sqrt(hidden)))


class _Stack(nn.Module):
    """Cells in layers and directions, called as `nn.LSTM` is."""

    _cell: Any
    _states: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        own: Any,
        device: Any,
        dtype: Any,
    ) -> None:
        super().__init__()
        if min(input_size, hidden_size, num_layers) < 1 or not 0 <= dropout <= 1:
            raise ValueError(
                f"input_size, hidden_size and num_layers are {input_size}, {hidden_size} and "
                f"{num_layers}, and dropout is {dropout}; the sizes must be positive, and dropout "
                "from 0 to 1"
            )
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        directions = 2 if bidirectional else 1
        self.cells = nn.ModuleList(
            self._cell(directions * hidden_size if layer else input_size, hidden_size, bias, own)
            for layer in range(num_layers)
            for _ in range(directions)
        )
        self.to(device, dtype)

    def forward(self, input: Any, hx: Any = None, *, lengths: Any = None) -> tuple[Any, Any]:
        """Returns the output and the final state. Past its length, a sequence's output is zero."""
        states = None if hx is None else (hx,) if isinstance(hx, Tensor) else tuple(hx)
        if isinstance(input, PackedSequence):
            output, states = self._run_packed(input, states)
        elif input.dim() == 2:
            batched = states and tuple(state[:, None] for state in states)
            output, states = self._run(input[:, None], batched, lengths)
            output, states = output[:, 0], tuple(state[:, 0] for state in states)
        elif self.batch_first:
            output, states = self._run(input.transpose(0, 1), states, lengths)
            output = output.transpose(0, 1)
        else:
            output, states = self._run(input, states, lengths)
        return output, states[0] if self._states == 1 else states

    def _run_packed(self, packed: PackedSequence, states: Any) -> tuple[Any, States]:
        padded, lengths = pad_packed_sequence(packed)
        output, states = self._run(padded, states, lengths)
        if packed.sorted_indices is not None:
            output, lengths = output[:, packed.sorted_indices], lengths[packed.sorted_indices.cpu()]
        return PackedSequence(pack_padded_sequence(output, lengths).data, *packed[1:]), states

    def _run(self, x: Tensor, states: Any, lengths: Any) -> tuple[Tensor, States]:
        if x.dim() != 3 or x.shape[2] != self.input_size:
            raise RuntimeError(
                f"the input has shape {list(x.shape)}; it needs 2 or 3 axes, and {self.input_size} "
                "values in the last"
            )
        shape = len(self.cells), x.shape[1], self.hidden_size
        if states is None:
            states = (x.new_zeros(shape),) * self._states
        if len(states) != self._states or any(state.shape != shape for state in states):
            given = [list(state.shape) for state in states]
            raise RuntimeError(f"hx has shapes {given}; it needs {self._states} of {list(shape)}")
        finals, outputs = [], []
        for index, cell in enumerate(self.cells):
            reverse = self.bidirectional and index % 2 == 1
            first = tuple(state[index] for state in states)
            final, output = scan(cell, first, x, reverse=reverse, lengths=lengths)
            finals.append(final)
            outputs.append(output)
            if reverse or not self.bidirectional:
                x = torch.cat(outputs[-2:], 2) if reverse else output
                if self.dropout and index + 1 < len(self.cells):
                    x = F.dropout(x, self.dropout, self.training)
        return x, tuple(torch.stack(parts) for parts in zip(*finals, strict=True))

    def flatten_parameters(self) -> None:
        """Does nothing. Code that was written for `nn.LSTM` calls it."""


class _LayerNormStack(_Stack):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        eps: float = 1e-5,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        sizes = input_size, hidden_size, num_layers
        super().__init__(*sizes, bias, batch_first, dropout, bidirectional, eps, device, dtype)


class LayerNormLSTM(_LayerNormStack):
    """An LSTM with a layer norm on each product and on c. Its state is (h, c)."""

    _cell, _states = _LayerNormLSTMCell, 2


class LayerNormGRU(_LayerNormStack):
    """PyTorch's GRU with a layer norm on each product. Its state is h."""

    _cell, _states = _LayerNormGRUCell, 1


class SLSTM(_Stack):
    """xLSTM's scalar LSTM, with exponential gates and heads. Its state is (h, c, n, m)."""

    _cell, _states = _SLSTMCell, 4

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        num_heads: int = 1,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if num_heads < 1 or hidden_size % num_heads:
            raise ValueError(f"num_heads is {num_heads}; it must divide hidden_size, {hidden_size}")
        sizes = input_size, hidden_size, num_layers
        super().__init__(
            *sizes, bias, batch_first, dropout, bidirectional, num_heads, device, dtype
        )
