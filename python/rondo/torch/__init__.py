"""Runs the recurrent modules of `torch.nn` on rondo: all at once by `enable`, or as classes."""

from rondo.torch import _tools
from rondo.torch._cells import GRUCell, LSTMCell, RNNCell
from rondo.torch._conversion import convert, revert
from rondo.torch._layers import GRU, LSTM, RNN
from rondo.torch._report import report
from rondo.torch._scan import explain, scan
from rondo.torch._scan_layers import SLSTM, LayerNormGRU, LayerNormLSTM
from rondo.torch._switch import disable, enable

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "SLSTM",
    "GRUCell",
    "LSTMCell",
    "LayerNormGRU",
    "LayerNormLSTM",
    "RNNCell",
    "convert",
    "disable",
    "enable",
    "explain",
    "report",
    "revert",
    "scan",
]

_tools.introduce_classes()
