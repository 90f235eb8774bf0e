"""Outputs and every gradient, over random configurations."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_padded_sequence

import rondo.torch
from support import (
    CELLS,
    LAYERS,
    assert_match,
    exact,
    flatten,
    random_input,
    random_state,
    relative_error,
    step_loop,
    torch_twin,
    with_gradients,
)

TOLERANCE = 2e-5


def for_examples(device, check):
    # On a GPU each new size compiles kernels.
    settings(max_examples=40 if device == "cpu" else 5)(given(st.data())(check))()


def draw_module(data, kind, device, dtype=torch.float32):
    torch.manual_seed(data.draw(st.integers(0, 99)))
    hidden = data.draw(st.sampled_from([5, 1, 16, 33]))
    options = {"bias": not data.draw(st.booleans())}
    if kind.startswith("RNN"):
        options["nonlinearity"] = data.draw(st.sampled_from(["tanh", "relu"]))
    if kind in LAYERS:
        options["num_layers"] = data.draw(st.integers(1, 3))
        options["bidirectional"] = data.draw(st.booleans())
        options["batch_first"] = data.draw(st.booleans())
    if kind == "LSTM":
        options["proj_size"] = data.draw(st.sampled_from([0, hidden // 2]))
    module = getattr(rondo.torch, kind)(data.draw(st.integers(1, 9)), hidden, **options)
    return module.to(device, dtype)


@pytest.mark.parametrize("form", ["batched", "unbatched", "packed"])
@pytest.mark.parametrize("kind", LAYERS)
def test_layers(device, kind, form):
    def check(data):
        module = draw_module(data, kind, device)
        twin = torch_twin(module)
        steps, batch = data.draw(st.integers(1, 9)), data.draw(st.integers(1, 5))
        rows = () if form == "unbatched" else (batch,)
        shape = (*rows, steps) if module.batch_first else (steps, *rows)
        x = torch.randn(*shape, module.input_size, device=device, requires_grad=True)
        hx = random_state(module, *rows) if data.draw(st.booleans()) else None
        lengths = torch.randint(1, steps + 1, (batch,))
        frozen = data.draw(st.sets(st.sampled_from(list(module.state_dict())), max_size=3))

        def run(layer, x, hx):
            for name in frozen:
                getattr(layer, name).requires_grad_(False)
            given = x
            if form == "packed":
                given = pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False)
            with torch.no_grad():
                inferred = layer(given, hx)
            return inferred, with_gradients(layer(given, hx), x, hx, layer)

        assert_match(run(module, x, hx), run(twin, exact(x), exact(hx)), TOLERANCE)

    for_examples(device, check)


@pytest.mark.parametrize("kind", CELLS)
def test_cells(device, kind):
    def check(data):
        dtype = data.draw(st.sampled_from([torch.float32, torch.float64]))
        module = draw_module(data, kind, device, dtype)
        rows = data.draw(st.sampled_from([(3,), (), (1,)]))
        x = torch.randn(3, *rows, module.input_size).to(device, dtype).requires_grad_()
        hx = random_state(module, *rows) if data.draw(st.booleans()) else None

        def run(cell, x, hx):
            states = [hx]
            for step in x:
                states.append(cell(step, states[-1]))
            with torch.no_grad():
                inferred = cell(x[0], hx)
            return inferred, with_gradients(states[1:], x, hx, cell)

        assert_match(run(module, x, hx), run(torch_twin(module), exact(x), exact(hx)), TOLERANCE)

    for_examples(device, check)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "plain"])
@pytest.mark.parametrize("kind", LAYERS)
def test_lengths_masks_and_resets(device, kind, dtype):
    def check(data):
        module = draw_module(data, kind, device, dtype)
        twin = torch_twin(module)
        steps, batch = data.draw(st.integers(1, 6)), data.draw(st.integers(1, 3))
        x = random_input(device, steps, batch, module.input_size, dtype)
        hx = random_state(module, batch)
        drawn = {
            "lengths": torch.randint(0, steps + 1, (batch,)),
            "mask": torch.rand(steps, batch) < 0.7,
            "resets": torch.rand(steps, batch) < 0.3,
        }
        controls = {name: value for name, value in drawn.items() if not data.draw(st.booleans())}
        count = 3 if kind == "LSTM" and data.draw(st.booleans()) else 2

        def turn(tensor):
            return tensor.transpose(0, 1) if module.batch_first and tensor.dim() > 1 else tensor

        given = {name: turn(value) for name, value in controls.items()}
        y, state, *cells = module(turn(x), hx, return_cells=count == 3, **given)
        actual = with_gradients((turn(y), state, *map(turn, cells)), x, hx, module)
        x64, hx64 = exact(x), exact(hx)
        expected = with_gradients(step_loop(twin, x64, hx64, **controls)[:count], x64, hx64, twin)
        assert_match(actual, expected, TOLERANCE if dtype == torch.float32 else 1e-12)

    for_examples(device, check)


@pytest.mark.parametrize(
    ("dtype", "forward_bound", "gradient_bound"),
    [(torch.float32, 2e-6, 1e-5), (torch.float16, 1.5e-3, 3e-3), (torch.bfloat16, 1e-2, 2.5e-2)],
)
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_the_promised_precision(device, kind, dtype, forward_bound, gradient_bound):
    module = getattr(rondo.torch, kind)(32, 64).to(device, dtype)
    twin, x = torch_twin(module), random_input(device, 100, 4, 32, dtype)
    outputs, x64 = module(x), exact(x)
    actual, expected = with_gradients(outputs, x, module), with_gradients(twin(x64), x64, twin)
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert ours.dtype == dtype
        bound = forward_bound if index < len(flatten(outputs)) else gradient_bound
        assert relative_error(ours, theirs) < bound
