"""Twelve published cells, against the loop in f64."""

import pytest
import torch

import rondo
from rondo.torch import explain
from rondo.torch._scan import kernel
from scan_support import PUBLISHED, assert_like_loop

each_cell = pytest.mark.parametrize("kind", PUBLISHED, ids=lambda kind: kind.__name__)


def example(kind, steps=12, batch=5, inputs=10, hidden=40):
    cell = kind(inputs, hidden)
    return cell, *cell.example(steps, batch)


def clear_of_kinks(kind, cell, state, xs):
    """A value that rounding moves across a threshold changes a gradient by far more than rounding.

    So in 16 bits, these cells get inputs that decide every threshold alone.
    """
    margins = {"HardLstm": (0.3, 4), "StabilisedLightGru": (9, 9), "SpikingNeurons": (40, -400)}
    margins["Independent"] = (1, -40)
    if kind.__name__ not in margins:
        return cell, state, xs
    inside, outside = margins[kind.__name__]
    with torch.no_grad():
        rows = torch.arange(len(cell.from_x.bias))
        cell.from_x.weight *= 0.1
        cell.from_x.bias.copy_(torch.where(rows % 3 == 0, outside, inside) * 1.0)
        if kind.__name__ == "StabilisedLightGru":
            cell.from_x.bias[: cell.hidden : 2] *= -1
            cell.from_x.bias[cell.hidden :] = 0
        if kind.__name__ == "HardLstm":
            cell.from_h.weight *= 0.2
    return cell, state, xs


@each_cell
@pytest.mark.parametrize("precision", ["f32", "tf32", "f16", "bf16"])
def test_outputs_and_every_gradient(kind, precision, device):
    if precision == "tf32" and device == "cpu":
        pytest.skip("only a GPU has TF32")
    given = example(kind)
    assert_like_loop(
        *(given if precision == "f32" else clear_of_kinks(kind, *given)), device, precision
    )


@each_cell
def test_reverse_with_lengths(kind, device):
    assert_like_loop(*example(kind), device, reverse=True, lengths=torch.tensor([12, 0, 3, 7, 1]))


@each_cell
def test_threads_share_the_units(kind):
    torch.set_num_threads(2)
    assert_like_loop(*example(kind, steps=40, batch=1, hidden=332))


@each_cell
@pytest.mark.parametrize("tier", ["block", "cluster", "grid", "stepwise"])
def test_every_tier(kind, tier, cuda, monkeypatch):
    monkeypatch.setattr(kernel, "PLAN_CHOICE", {"tier": tier})
    given = example(kind, batch=19, hidden=44 if tier == "block" else 204)
    assert_like_loop(*given, cuda, lengths=torch.arange(19) % 13)


@each_cell
def test_thousands_of_sequences(kind, cuda, monkeypatch):
    monkeypatch.setattr(kernel, "PLAN_CHOICE", {"tier": "tiled"})
    given = example(kind, steps=6, batch=1100, inputs=24, hidden=96)
    assert_like_loop(*clear_of_kinks(kind, *given), cuda, "bf16")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Lstm", ["before the loop: nothing", "a product of 40 units to 4 x 40", "tape: 6 "]),
        ("LayerNormLstm", ["stage 3: 2 sum(s) over 40 units"]),
        ("LayerNormGru", ["before the loop: nothing", "an input of width 10"]),
        ("ScalarLstm", ["as 4 heads", "a product of 10 units to 4 x 10"]),
        ("DecayGru", ["before the loop: addmm, relu, neg, exp"]),
    ],
)
def test_explanation(name, words):
    text = explain(*example(next(kind for kind in PUBLISHED if kind.__name__ == name)))
    assert all(word in text for word in words), text


@pytest.mark.parametrize(
    ("name", "tier"),
    [
        ("LayerNormLstm", "cluster"),
        ("LayerNormGru", "grid"),
        ("DoneLstm", "stepwise"),
        ("HardLstm", "tiled"),
    ],
)
def test_kernels_compile_without_a_gpu(name, tier, monkeypatch):
    made = []
    monkeypatch.setattr(
        kernel.Kernel, "run", lambda self, *given: made.append((self, *given)) or 1 / 0
    )
    cell, state, xs = example(next(kind for kind in PUBLISHED if kind.__name__ == name), hidden=64)
    with pytest.raises(ZeroDivisionError):
        rondo.torch.scan(cell, state, xs)
    own, settings = made[0][:2]
    call = rondo._native.OwnCall(12, 300, "bf16", 0, False, False, False, settings.numbers, 0, 1)
    call.choose_plan(tier=tier, gpu="h100")
    try:
        names = [it.name for it in own.cell.compile(call, True)]
    except rondo.Error as error:
        if "could not compile" in str(error):
            raise
        pytest.skip(str(error))
    assert any(it.startswith("rondo_backward_Own") and tier in it for it in names)
