"""A program with its sizes, and the order of the tensors that its loop takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Settings(NamedTuple):
    steps: int
    reverse: bool
    numbers: Sequence[float]


@dataclass
class Layout:
    """The tensors are x if `input` is not 0, the matrices, constants, bundles and states.

    A bundle holds several inputs side by side, which spares autograd a slice for each.
    """

    instructions: list[Any]
    widths: list[int]
    input: int
    heads: int
    dtype: str
    matrices: int
    constants: int
    bundles: list[int]  # How many inputs each holds.
    states: int
    output_units: list[int]
    output_types: list[str]

    def operands(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        """In the form that `OwnCell` takes. Any of the tensors may be None."""
        matrices = 1 if self.input else 0
        constants = matrices + self.matrices
        bundles = constants + self.constants
        inputs: list[Any] = []
        for bundle, count in zip(tensors[bundles:], self.bundles, strict=False):
            inputs += [bundle] * count if bundle is None or count == 1 else bundle.chunk(count, 2)
        return (
            tensors[0] if self.input else None,
            tensors[matrices:constants],
            tensors[constants:bundles],
            inputs,
            tensors[-self.states :],
        )
