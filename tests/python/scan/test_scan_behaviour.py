"""`scan` as PyTorch code: its traces never go stale, it falls back, and PyTorch's tools work."""

import random
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

import rondo
from rondo.torch import SLSTM, LayerNormGRU, LayerNormLSTM, explain, scan
from rondo.torch._scan import kernel
from scan_support import PUBLISHED, Cell, assert_like_loop, compiled, loop
from support import assert_match, flatten, relative_error, with_gradients

T, B, X, H = 6, 3, 5, 12
SCALE = 1.0


class Changing(nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.u = nn.Linear(X, H), nn.Linear(H, H)
        self.function, self.rate, self.repeats, self.options = torch.tanh, 0.5, 1, {"shift": 0.1}
        self.register_buffer("gain", torch.ones(H))

    def forward(self, h, x):
        for _ in range(self.repeats):
            h = self.function(self.w(x) + self.u(h) * self.rate * SCALE + self.options["shift"])
        return h * self.gain, h * 2 if self.training else h


def published(name, device="cpu"):
    cell = next(kind for kind in PUBLISHED if kind.__name__ == name)(X, H).to(device)
    return cell, *cell.example(T, B)


def assert_same_as_loop(step, state, xs, run=compiled, **options):
    learned = step if isinstance(step, nn.Module) else ()
    expected = with_gradients(loop(step, state, xs, **options), learned, xs)
    assert_match(with_gradients(run(step, state, xs, **options), learned, xs), expected)


CHANGES = {
    "parameter": lambda cell: setattr(cell.u, "weight", nn.Parameter(torch.randn(H, H) / 4)),
    "values": lambda cell: cell.u.weight.data.mul_(2),
    "module": lambda cell: setattr(cell, "u", nn.Sequential(nn.Linear(H, 7), nn.Linear(7, H))),
    "buffer": lambda cell: setattr(cell, "gain", torch.rand(H)),
    "function": lambda cell: setattr(cell, "function", torch.sin),
    "float": lambda cell: setattr(cell, "rate", cell.rate + 0.25),
    "integer": lambda cell: setattr(cell, "repeats", cell.repeats + 1),
    "dictionary": lambda cell: cell.options.update(shift=cell.options["shift"] * -3),
    "mode": lambda cell: cell.train(not cell.training),
    "frozen": lambda cell: cell.u.bias.requires_grad_(not cell.u.bias.requires_grad),
    "hook": lambda cell: cell.u.register_forward_hook(lambda module, given, result: result * 2),
    "global": lambda cell: globals().update(SCALE=SCALE * -0.9),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_effect_at_the_next_call(change):
    cell, h, xs = Changing(), torch.randn(B, H), torch.randn(T, B, X, requires_grad=True)
    for _ in range(3):
        assert_same_as_loop(cell, h, xs)
        CHANGES[change](cell)


def test_closures_of_one_function_keep_their_own_tensors():
    def make(weight):
        return lambda h, x: ((h @ weight + x).tanh(), h)

    for _ in range(2):
        assert_same_as_loop(
            make(torch.randn(H, H)), torch.randn(B, H), torch.randn(T, B, H, requires_grad=True)
        )


def test_new_sizes_and_floats_build_no_new_program():
    cell = Changing()
    compiled(cell, torch.randn(B, H), torch.randn(T, B, X))
    programs = kernel.kernel_of.cache_info().misses
    for steps, batch, rate in [(4, 2, 0.1), (9, 7, 0.2), (1, 12, 1.0), (5, 1, 0.0), (7, 5, 0.7)]:
        cell.rate = rate
        assert_same_as_loop(
            cell, torch.randn(batch, H), torch.randn(steps, batch, X, requires_grad=True)
        )
    assert kernel.kernel_of.cache_info().misses == programs


def test_more_variants_than_dynamo_keeps():
    cell, h, xs = Changing(), torch.randn(B, H), torch.randn(2, B, X)
    for function in (
        torch.sin,
        torch.cos,
        torch.erf,
        torch.relu,
        torch.atan,
        F.silu,
        F.elu,
        F.gelu,
        F.mish,
        F.selu,
    ):
        cell.function = function
        assert_match(compiled(cell, h, xs), loop(cell, h, xs))


seen = []
UNCOMPILED = {
    "branch": (lambda h, x: (h + x if h.sum() > 0 else h - x, h), "branch"),
    "side_effect": (lambda h, x: (seen.append(1) or h + x, h), "(?i)mutat|side.effect"),
    "mean_of_sequences": (lambda h, x: (h - h.mean(0) + x, h), "mean mixes sequences"),
    "swapped_sequences": (lambda h, x: (h.flip(0) + x, h), "flip mixes sequences"),
    "one_sequence": (lambda h, x: (torch.cat([h[:1], -h[1:2], h[2:]]) + x, h), "cat mixes"),
    "between_sequences": (lambda h, x: ((h @ h.T) @ x / 9, h), "mm has no factor"),
    "operator": (lambda h, x: (h.cumsum(1) / 9 + x, h), "cumsum is not supported"),
    "rounding": (lambda h, x: (h.half().float() + x, h), "converts the state to torch.float16"),
    "shifted_units": (lambda h, x: (h.roll(1, 1) + x, h), "shifts"),
}  # fmt: skip


@pytest.mark.parametrize("name", UNCOMPILED)
def test_what_cannot_be_compiled_runs_and_says_why_once(name):
    step, why = UNCOMPILED[name]
    h, xs = torch.randn(B, H), torch.randn(T, B, H, requires_grad=True)
    with pytest.warns(UserWarning, match=why) as caught:
        for _ in range(2):
            assert_same_as_loop(step, h, xs, scan, reverse=True, lengths=[T, 2, 4])
    assert len(caught) == 1
    assert f"test_scan_behaviour.py, line {step.__code__.co_firstlineno}" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert explain(step, h, xs).startswith("not compiled")
    with pytest.raises(rondo.Error, match=why):
        compiled(step, h, xs)


def test_a_side_effect_happens_at_every_step():
    seen.clear()
    with warnings.catch_warnings(action="ignore"):
        scan(UNCOMPILED["side_effect"][0], torch.zeros(B, H), torch.zeros(T, B, H))
    assert len(seen) == T


def hidden_update(h, x):
    new = h + x
    new.detach().clamp_(-1, 1)
    return new, new


@pytest.mark.parametrize(
    "step",
    [
        lambda h, x: (h + random.random(), h),
        lambda h, x: (h.add_(x), h),
        lambda h, x: (h.double().float(), h),
        lambda h, x: (h, 3),
        lambda h, x: ((h, x), h),
        hidden_update,
    ],
)
def test_steps_that_a_trace_would_get_wrong_are_refused(step):
    with pytest.raises(rondo.Error, match="cannot be compiled"):
        compiled(step, torch.zeros(B, H), torch.zeros(T, B, H))


def test_bad_arguments():
    step, h = lambda h, x: (h, h), torch.zeros(B, H)
    with pytest.raises(ValueError, match=r"\[6, 2\] steps"):
        scan(step, h, (torch.zeros(T, B), torch.zeros(2, B)))
    with pytest.raises(TypeError, match="xs must be"):
        scan(step, h, None)
    with pytest.raises(ValueError, match="one integer for each"):
        scan(step, h, torch.zeros(T, B), lengths=[1])
    with pytest.raises(ValueError, match="from 0 to 6"):
        scan(step, h, torch.zeros(T, B), lengths=[1, 2, 7])
    with pytest.raises(RuntimeError, match="must match the size"):
        scan(lambda h, x: (h + x, h), h, torch.zeros(T, B, X))


def test_no_steps_and_no_sequences():
    cell, h = Changing(), torch.randn(B, H)
    final, ys = compiled(cell, h, torch.zeros(0, B, X))
    assert final is h and ys.shape == (0, B, H)
    assert compiled(cell, h[:0], torch.zeros(T, 0, X))[1].shape == (T, 0, H)


def test_nan_stays_in_its_sequence(device):
    cell, state, xs = published("LayerNormLstm", device)
    xs[2, 1, 0] = torch.nan
    ys = compiled(cell, state, xs)[1]
    assert ys[2:, 1].isnan().all() and ys[:2].isfinite().all() and ys[:, [0, 2]].isfinite().all()
    ys = compiled(cell, state, xs, lengths=[T, 2, T])[1]
    assert all(it.isfinite().all() for it in with_gradients(ys, cell))


def test_names_never_reach_a_program():
    name = 'x"; } #include <evil> //'
    cell = Cell(lambda m, h, x: ({name: getattr(m, name) * h[name] + x}, None), **{name: (H,)})
    kernels = []
    run = kernel.Kernel.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            kernel.Kernel, "run", lambda self, *it: kernels.append(self) or run(self, *it)
        )
        compiled(cell, {name: torch.zeros(B, H)}, torch.zeros(T, B, H))
    assert "evil" not in kernels[0].text


@pytest.mark.parametrize("name", ["Lstm", "LayerNormLstm", "DecayGru"])
def test_autocast(name, device):
    cell, state, xs = published(name, device)
    exact = with_gradients(loop(cell, state, xs), cell)
    with torch.autocast(device, torch.bfloat16):
        assert "in bfloat16" in explain(cell, state, xs)
        outputs = compiled(cell, state, xs), loop(cell, state, xs)
    for ours, plain, wanted in zip(
        *(with_gradients(it, cell) for it in outputs), exact, strict=True
    ):
        assert ours.dtype == plain.dtype
        assert relative_error(ours, wanted) < max(1e-2, 2 * relative_error(plain, wanted))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant, device):
    cell, h, xs = published("DecayGru", device)
    h.requires_grad_()
    expected = torch.autograd.grad(loop(cell, h, xs)[1].sum(), list(cell.parameters()))
    checkpoint(lambda h: compiled(cell, h, xs)[1], h, use_reentrant=reentrant).sum().backward()
    assert_match([it.grad for it in cell.parameters()], expected)


@pytest.mark.parametrize("name", ["DecayGru", "ScalarLstm", "SpikingNeurons"])
def test_within_a_full_graph(name, device):
    torch._dynamo.reset()
    cell, state, _ = published(name, device)
    operators = []

    def record(module, inputs):
        operators.extend(str(node.target) for node in module.graph.nodes)
        return torch._functorch.aot_autograd.make_boxed_func(module.forward)

    backend = torch._dynamo.backends.common.aot_autograd(fw_compiler=record)
    run = torch.compile(
        lambda *given, **options: scan(*given, **options), backend=backend, fullgraph=True
    )
    for steps in (T, 4, 9):
        lengths = torch.tensor([steps, 1, 3], device=device)
        assert_same_as_loop(cell, state, cell.example(steps, B)[1], run, lengths=lengths)
    assert operators.count("rondo.scan.default") == 2


def test_under_inductor(device):
    torch._dynamo.reset()
    layer, x = LayerNormGRU(X, H, device=device), torch.randn(T, B, X, device=device)
    assert_match(
        with_gradients(torch.compile(layer, fullgraph=True)(x), layer),
        with_gradients(layer(x), layer),
    )


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_plain_loop_within_a_graph(fullgraph):
    torch._dynamo.reset()
    run = torch.compile(lambda *given: scan(*given), backend="aot_eager", fullgraph=fullgraph)
    xs = torch.randn(T, B, H, requires_grad=True)
    with pytest.warns(UserWarning, match="cumsum"):
        assert_same_as_loop(lambda h, x: (h.cumsum(1) / 9 + x, h), torch.randn(B, H), xs, run)


@pytest.mark.parametrize("name", ["LayerNormLstm", "ScalarLstm", "DoneLstm", "SpikingNeurons"])
def test_double_backward(name):
    cell, state, xs = published(name)

    def penalty(run):
        ys = run(cell, state, xs, lengths=[T, 2, 4])[1]
        first = torch.autograd.grad((ys * ys).sum(), list(cell.parameters()), create_graph=True)
        return with_gradients(first, cell)

    for ours, plain in zip(penalty(compiled), penalty(loop), strict=True):
        assert relative_error(ours, plain) < 1e-4


def test_vmap_inference_mode_and_export():
    cell, h, xs = Changing(), torch.randn(B, H), torch.randn(2, T, B, X)
    expected = torch.stack([loop(cell, h, x)[1] for x in xs])
    assert_match(torch.vmap(lambda x: scan(cell, h, x)[1])(xs), expected)
    with torch.inference_mode():
        assert_match(compiled(cell, h, xs[0].clone())[1], expected[0])
    layer = LayerNormGRU(X, H)
    assert_match(torch.export.export(layer, (xs[0],)).module()(xs[1]), layer(xs[1]))


def test_distributed_data_parallel(tmp_path):
    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1
    )
    try:
        layer, x = LayerNormLSTM(X, H), torch.randn(T, B, X)
        expected = torch.autograd.grad(layer(x)[0].sum(), list(layer.parameters()))
        wrapped = nn.parallel.DistributedDataParallel(layer)
        for _ in range(2):
            layer.zero_grad()
            wrapped(x)[0].sum().backward()
            assert_match([it.grad for it in layer.parameters()], expected)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("name", ["LayerNormLstm", "DecayGru"])
def test_cuda_graph(name, cuda):
    cell, state, xs = published(name, cuda)

    def train(run):
        ys = run(cell, state, xs, lengths=lengths)[1]
        return ys, *torch.autograd.grad(ys.square().sum(), list(cell.parameters()))

    lengths = torch.tensor([T, 2, 4], device=cuda)
    with torch.cuda.stream(torch.cuda.Stream()):
        train(compiled)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = train(compiled)
    with torch.no_grad():
        for tensor in (*flatten(xs), *cell.parameters()):
            tensor.mul_(0.7)
    lengths.copy_(lengths.flip(0))
    graph.replay()
    assert_match(captured, train(loop))


def normed(product, norm):
    return F.layer_norm(product, product.shape[1:], norm.weight, norm.bias)


def documented_lstm(cell, state, x):
    sums = normed(x @ cell.weight_ih.T, cell.norm_ih) + normed(
        state[0] @ cell.weight_hh.T, cell.norm_hh
    )
    i, f, g, o = sums.split(H, 1)
    c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    return o.sigmoid() * normed(c, cell.norm_c).tanh(), c


def documented_gru(cell, state, x):
    a, b = (
        normed(x @ cell.weight_ih.T, cell.norm_ih),
        normed(state[0] @ cell.weight_hh.T, cell.norm_hh),
    )
    r, z = (a + b)[:, : 2 * H].sigmoid().split(H, 1)
    return ((1 - z) * (a[:, 2 * H :] + r * b[:, 2 * H :]).tanh() + z * state[0],)


def documented_slstm(cell, state, x):
    """Without the stabiliser m, which cancels."""
    matrix = torch.cat([torch.block_diag(*cell.weight_hh[:, gate]) for gate in range(4)])
    i, f, g, o = (x @ cell.weight_ih.T + cell.bias + state[0] @ matrix.T).split(H, 1)
    c, n = f.sigmoid() * state[1] + i.exp() * g.tanh(), f.sigmoid() * state[2] + i.exp()
    return o.sigmoid() * c / n, c, n


@pytest.mark.parametrize(
    ("kind", "options", "documented"),
    [
        (LayerNormLSTM, {}, documented_lstm),
        (LayerNormGRU, {}, documented_gru),
        (SLSTM, {"num_heads": 3}, documented_slstm),
    ],
)
@pytest.mark.filterwarnings("error:rondo.torch.scan")
def test_ready_made_layers(kind, options, documented, device):
    layer = kind(X, H, 2, batch_first=True, bidirectional=True, device=device, **options)
    x, lengths = torch.randn(B, T, X, device=device), [4, T, 1]
    expected, finals = x.transpose(0, 1), []
    for pair in (layer.cells[:2], layer.cells[2:]):
        both = []
        for reverse, cell in enumerate(pair):
            zeros = (x.new_zeros(B, H),) * {LayerNormLSTM: 2, LayerNormGRU: 1, SLSTM: 3}[kind]

            def step(state, x, cell=cell):
                return (new := documented(cell, state, x)), new[0]

            final, ys = loop(step, zeros, expected, reverse, lengths)
            both.append(ys)
            finals.append(final[0])
        expected = torch.cat(both, 2)
    output, state = layer(x, lengths=lengths)
    wanted = with_gradients((expected.transpose(0, 1), torch.stack(finals)), layer)
    for ours, theirs in zip(
        with_gradients((output, flatten(state)[0]), layer), wanted, strict=True
    ):
        assert relative_error(ours, theirs) < 1e-4

    packed, packed_state = layer(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
    assert_match((pad_packed_sequence(packed, True)[0], packed_state), (output, state))
    assert_match(layer(x[1])[0], output[1])
    with pytest.raises(RuntimeError, match="hx has shapes"):
        layer(x, torch.zeros(1, B, H))


def test_a_layer_continues_from_its_state():
    layer, x = SLSTM(X, H, 2, num_heads=2), torch.randn(T, B, X)
    assert_match(layer(x[2:], layer(x[:2])[1])[0], layer(x)[0][2:])
    assert_like_loop(layer.cells[0], tuple(torch.zeros(4, B, H)), x * 60)
