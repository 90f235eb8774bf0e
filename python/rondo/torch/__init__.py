"""Drop-in replacements for the recurrent modules of `torch.nn`."""

import torch._dynamo.config

from rondo.torch._cells import GRUCell, LSTMCell, RNNCell
from rondo.torch._conversion import convert, revert
from rondo.torch._layers import GRU, LSTM, RNN

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell", "convert", "revert"]

# Without this, torch.compile refuses every instance of torch.nn.LSTM, GRU and RNN, ours included.
torch._dynamo.config.allow_rnn = True
