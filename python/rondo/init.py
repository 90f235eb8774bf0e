"""Initial values for weights. Each initialiser fills an array where it lies, and returns it."""

from rondo._native import (
    constant,
    identity,
    kaiming_normal,
    kaiming_uniform,
    make_weights,
    orthogonal,
    sequential,
    xavier_normal,
    xavier_uniform,
)

__all__ = [
    "constant",
    "identity",
    "kaiming_normal",
    "kaiming_uniform",
    "make_weights",
    "orthogonal",
    "sequential",
    "xavier_normal",
    "xavier_uniform",
]
