"""Drop-in replacements for the recurrent modules of `torch.nn`."""

import torch._dynamo.config

from rondo.torch._cells import GRUCell, LSTMCell, RNNCell
from rondo.torch._conversion import convert, revert
from rondo.torch._layers import GRU, LSTM, RNN

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell", "convert", "revert"]

# Without this, torch.compile refuses every instance of torch.nn.LSTM, GRU and RNN, ours included.
torch._dynamo.config.allow_rnn = True
# Recent versions keep that setting for one thread, and give the others the default.
torch._dynamo.config._config["allow_rnn"].default = True  # type: ignore[attr-defined]
# Dynamo now goes on past a packed call, where it used to give up on the function. Older versions
# then fail inside pad_packed_sequence, which newer ones leave out of the graph themselves.
if torch.__version__ < "2.16":
    torch._dynamo.disallow_in_graph(torch._pad_packed_sequence)
