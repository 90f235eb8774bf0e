"""The kinds of operator that a step may use, each in its usual spellings."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import rondo.torch
from scan_support import Cell, assert_like_loop

T, B, X, H = 6, 3, 5, 12


def same(h):
    return h, h


def check(step, device="cpu", state=None, batch=B, **parts):
    state = torch.randn(batch, H) / 2 if state is None else state
    assert_like_loop(Cell(step, **parts), state, torch.randn(T, batch, X), device)


UNARY = [
    *(torch.sigmoid, torch.tanh, torch.relu, torch.abs, torch.neg, torch.exp, torch.expm1),
    *(torch.sin, torch.cos, torch.atan, torch.erf, torch.erfc, torch.sinh, torch.cosh, torch.asinh),
    *(torch.sign, torch.floor, torch.ceil, torch.round, torch.trunc, torch.frac, torch.square),
    *(torch.exp2, torch.nan_to_num, F.silu, F.gelu, F.mish, F.softplus, F.softsign, F.elu, F.selu),
    *(F.celu, F.relu6, F.hardtanh, F.hardsigmoid, F.hardswish, F.logsigmoid, F.tanhshrink),
    *(F.softshrink, F.hardshrink, F.leaky_relu),
    lambda v: F.gelu(v, approximate="tanh"),
    lambda v: F.softplus(v, 2.5, 3),
    lambda v: F.threshold(v, 0.1, -2.0),
    lambda v: v.clamp(-0.5, 0.3) + v.clamp_min(0.1) + v.clip(max=0.2),
    lambda v: v**3 + 2**v - 1.5**v,
    lambda v: v % 0.7 + v.fmod(0.6) + v.detach() // 0.3 + torch.div(v, 0.4, rounding_mode="trunc"),
    lambda v: (
        (v / 3).tanh().asin() + (v / 3).tanh().acos() + (v.tanh() / 2).atanh() + v.tanh().tan()
    ),
    lambda v: v.sigmoid().logit() + (v > 0).float() + (v.int() * 2) + v.type_as(v),
]
POSITIVE = [torch.log, torch.log2, torch.log10, torch.log1p, torch.sqrt, torch.rsqrt, torch.acosh]
POSITIVE += [torch.reciprocal, lambda v: v**-2 + v**0.5 + v**1.7 + v**-0.5 + 3 / v]
BINARY = [
    *(
        torch.maximum,
        torch.minimum,
        torch.fmax,
        torch.fmin,
        torch.logaddexp,
        torch.atan2,
        torch.hypot,
    ),
    lambda a, b: torch.add(a, b, alpha=2) - torch.sub(a, b, alpha=0.3) + (1 - a),
    lambda a, b: a.addcmul(a, b, value=0.5) + a.addcdiv(a, b.exp()) + a.lerp(b, 0.3) + a.lerp(b, a),
    lambda a, b: torch.where((a > b) & (a <= 1) | ~(b >= 0) ^ (a < 0), a, 2.0),
    lambda a, b: a.masked_fill((a == b) | (a.floor() != b.floor()), 0.5) + a.isnan() + a.isinf(),
    lambda a, b: a * torch.logical_and(a, b > 0) + b * torch.logical_not(a > 0),
    lambda a, b: a.clamp(b - 1, b + 1) + a.exp() ** b.tanh(),
]


@pytest.mark.parametrize("first", range(0, len(UNARY) + len(POSITIVE) + len(BINARY), 8))
def test_element_wise_operators(first, device):
    functions = [lambda a, b, f=f: f(a) for f in UNARY]
    functions += [lambda a, b, f=f: f(a * a + 1.1) for f in POSITIVE] + BINARY
    some = functions[first : first + 8]

    def step(m, h, x):
        z = m.w(x) + h
        ys = [function(z, h) for function in some]
        return torch.tanh(z + sum(ys) / 100), ys

    check(step, device, w=nn.Linear(X, H))


PRODUCTS = {
    "matmul": lambda m, h, x: h @ m.u + x @ m.w,
    "transposed": lambda m, h, x: (m.u @ h.T).T + x @ m.w,
    "column": lambda m, h, x: (m.u @ h.unsqueeze(-1)).squeeze(-1) + x @ m.w,
    "addmm": lambda m, h, x: torch.addmm(x @ m.w, h, m.u, beta=0.5, alpha=0.7),
    "bmm": lambda m, h, x: torch.bmm(h[:, None], m.u.expand(len(h), H, H))[:, 0] + x @ m.w,
    "einsum": lambda m, h, x: torch.einsum("bi,ji->bj", h, m.u) + torch.einsum("bi,ij->bj", x, m.w),
    "cat": lambda m, h, x: torch.cat([h, x, h.tanh()], 1) @ m.big[: 2 * H + X, :H],
    "slices": lambda m, h, x: F.linear(h, m.big[1 : H + 1, :H]) + F.linear(x, m.big[:H, H : H + X]),
    "strided": lambda m, h, x: (h @ m.big[:H])[:, ::2] * (h @ m.big[:H])[:, 1::2] + x @ m.w,
    "chained": lambda m, h, x: (h @ m.big[:H, :7]).relu() @ m.big[:7, H:] + x @ m.w,
    "tied": lambda m, h, x: (h @ m.u).tanh() @ m.u.t() + x @ m.w,
    "weight_norm": lambda m, h, x: h @ (m.u / m.u.norm(dim=0)) + x @ m.w,
    "two_inputs": lambda m, h, x: h @ m.u + (x @ m.w) * (x.sin() @ m.w),
    "scalar_gate": lambda m, h, x: (h @ m.u[0]).sigmoid()[:, None] * (x @ m.w),
    "heads": lambda m, h, x: (
        torch.einsum("bnd,nde->bne", h.view(-1, 3, 4), m.heads).flatten(1) + x @ m.w
    ),
    "shared_heads": lambda m, h, x: (h.view(-1, 3, 4) @ m.heads[0]).reshape(-1, H) + x @ m.w,
    "heads_first": lambda m, h, x: (
        torch.bmm(h.view(-1, 3, 4).transpose(0, 1), m.heads).permute(1, 0, 2).flatten(1) + x @ m.w
    ),
    "heads_and_dense": lambda m, h, x: (
        (h.view(-1, 3, 4) @ m.heads[0]).flatten(1) + h @ m.u + x @ m.w
    ),
    "twelve_heads": lambda m, h, x: (h.view(-1, 12, 1) @ m.u[:1, :1]).flatten(1) + x @ m.w,
}  # fmt: skip


@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name, device):
    product = PRODUCTS[name]
    shapes = {"u": (H, H), "w": (X, H), "big": (2 * H + X, 2 * H), "heads": (3, 4, 4)}
    check(lambda m, h, x: same(product(m, h, x).tanh()), device, **shapes)


NORMS = {
    "layer_norm": lambda m, z: F.layer_norm(z, [H], m.gain, m.shift),
    "far_from_zero": lambda m, z: F.layer_norm(z + 300, [H]),
    "rms_norm": lambda m, z: F.rms_norm(z, [H], m.gain, 1e-6),
    "group_norm": lambda m, z: F.group_norm(z, 3, m.gain, m.shift),
    "by_hand": lambda m, z: (
        (z - z.mean(1, True)) / ((z - z.mean(1, True)).pow(2).mean(1, True) + 1e-5).sqrt()
    ),
    "std": lambda m, z: (z - z.mean(-1, keepdim=True)) / (z.std(-1, keepdim=True) + 1e-3),
    "var_mean": lambda m, z: z * torch.var_mean(z, 1, unbiased=False, keepdim=True)[0],
    "normalize": lambda m, z: F.normalize(z, dim=1) + z / z.norm(1, 1, True),
    "sum_of_some": lambda m, z: z - z[:, :5].sum(1)[:, None],
    "of_a_cat": lambda m, z: F.layer_norm(torch.cat([z, z[:, :5].sin()], 1), [H + 5])[:, :H],
    "over_gates": lambda m, z: (
        (torch.stack([z, z.sin(), z * z], 1).softmax(1) * z[:, None]).sum(1)
        + torch.stack([z, z * z], 2).softmax(2)[..., 0]
    ),
    "batch_norm": lambda m, z: F.batch_norm(z, m.shift.detach(), m.gain.detach().exp(), m.gain),
}  # fmt: skip


@pytest.mark.parametrize("name", NORMS)
def test_sums_and_norms(name, device):
    norm = NORMS[name]
    parts = {"u": (H, H), "w": (X, H), "gain": (H,), "shift": (H,)}
    check(lambda m, h, x: same(norm(m, h @ m.u + x @ m.w).tanh()), device, **parts)


def test_a_norm_within_each_head(device):
    def step(m, h, x):
        z = (h.view(-1, 3, 4) @ m.u).flatten(1) + x @ m.w
        return same(F.group_norm(z, 3).tanh())

    cell = Cell(step, u=(4, 4), w=(X, H))
    assert "as 3 heads" in rondo.torch.explain(cell, torch.zeros(B, H), torch.zeros(T, B, X))
    check(step, device, u=(4, 4), w=(X, H))


def test_in_place_updates_of_temporaries(device):
    def step(m, h, x):
        z = m.w(x)
        z += m.u(h)
        z[:, :H].sigmoid_()
        z[:, H:] = z[:, H:].clone().tanh()
        new = torch.zeros_like(h)
        new.add_(z[:, :H] * h).add_(z[:, H:])
        return same(F.relu(new, inplace=True))

    # The loop cannot differentiate the slice that is written after sigmoid_ has saved its result.
    cell = Cell(step, w=nn.Linear(X, 2 * H), u=nn.Linear(H, 2 * H)).to(device)
    h, xs = torch.randn(B, H, device=device), torch.randn(T, B, X, device=device)
    with torch.no_grad():
        final = rondo.torch.scan(cell, h, xs, fallback=False)[0]
        for x in xs:
            h = cell(h, x)[0]
    torch.testing.assert_close(final, h)
    check(lambda m, h, x: same(m.w(x).add_(h).mul_(0.5).tanh_()), device, w=nn.Linear(X, H))


@pytest.mark.parametrize("library", [nn, rondo.torch])
def test_cell_modules(library, device):
    def step(m, state, x):
        h, c = m.lstm(x, (state["h"], state["c"]))
        g = m.rnn(m.gru(h, state["g"]), state["g"])
        return {"h": h, "c": c, "g": g}, g

    parts = {
        "lstm": library.LSTMCell(X, H),
        "gru": library.GRUCell(H, H),
        "rnn": library.RNNCell(H, H),
    }
    check(step, device, {name: torch.randn(B, H) for name in "hcg"}, **parts)


def test_cell_modules_under_enable():
    with rondo.torch.enable():
        check(lambda m, h, x: same(m.gru(x, h)), gru=nn.GRUCell(X, H))


@pytest.mark.parametrize("batch", [1, B, H])
def test_parameters_of_every_extent(batch, device):
    def step(m, h, x):
        return same(
            torch.tanh(m.scalar * h + m.each * (x @ m.w) + m.both * h + m.units[None] + x[:, :1])
        )

    check(
        step, device, None, batch, scalar=(), each=(batch, 1), both=(batch, H), units=(H,), w=(X, H)
    )


def test_states_of_other_shapes(device):
    def step(m, state, x):
        packed, level, grid, (unused, nothing) = state
        h, c = packed.chunk(2, 1)
        c = 0.5 * c + (h @ m.u + x @ m.w).tanh() * level[:, None]
        level = 0.9 * level + c.mean(1)
        grid = grid * 0.5 + c.view(-1, 4, 3)
        return (torch.cat([c.tanh(), c], 1), level, grid, (unused, nothing)), (
            level,
            grid.transpose(1, 2),
            packed,
            None,
        )

    state = torch.randn(B, 2 * H), torch.randn(B), torch.randn(B, 4, 3), (torch.randn(B, H), None)
    check(step, device, state, u=(H, H), w=(X, H))


def test_work_after_the_loop(device):
    def step(m, h, x):
        new = torch.tanh(h @ m.u + x @ m.w)
        return new, (
            m.head(torch.cat([new, h], 1)).log_softmax(1),
            x.cumsum(1),
            new * 2,
            m.u[0].expand(B, H),
        )

    cell = Cell(step, u=(H, H), w=(X, H), head=nn.Linear(2 * H, 7))
    for options in ({}, {"lengths": [T, 2, 0]}):
        assert_like_loop(cell, torch.randn(B, H), torch.randn(T, B, X), device, **options)


def test_integer_and_bool_inputs(device):
    def step(m, h, x):
        return same(torch.where(x[1][:, None], 0, h) @ m.u + m.table(x[0]).tanh())

    xs = torch.randint(9, (T, B)), torch.rand(T, B) < 0.3
    assert_like_loop(Cell(step, u=(H, H), table=nn.Embedding(9, H)), torch.randn(B, H), xs, device)


class Fire(torch.autograd.Function):
    """Its backward is not linear, and it has a learned threshold."""

    @staticmethod
    def forward(ctx, v, threshold, sharpness):
        ctx.save_for_backward(v - threshold)
        ctx.sharpness = sharpness
        return torch.sigmoid(5 * (v - threshold))

    @staticmethod
    def backward(ctx, gradient):
        share = gradient.tanh() / (1 + (math.pi * ctx.sharpness * ctx.saved_tensors[0]) ** 2)
        return share, -share.sum(0), None


def test_custom_functions_in_and_around_the_loop(device):
    def step(m, v, x):
        fired = Fire.apply(v, m.threshold, 2.0)
        new = 0.8 * v + fired @ m.u + Fire.apply(x @ m.w, m.threshold, 1.0)
        return new, Fire.apply(new @ m.u, m.threshold, 0.5)

    check(step, device, u=(H, H), w=(X, H), threshold=(H,))


def test_a_custom_backward_survives_a_first_state_without_gradient():
    cell = Cell(lambda m, v, x: same(Fire.apply(v, torch.zeros(H), 2.0) + x @ m.w), w=(X, H))

    def run(step, state, xs):
        return rondo.torch.scan(step, state.detach(), xs, fallback=False)

    state, xs = torch.randn(B, H), torch.randn(T, B, X)
    ours = torch.autograd.grad(run(cell, state, xs)[0].sum(), cell.w)
    for x in xs:
        state = cell(state, x)[0]
    torch.testing.assert_close(ours, torch.autograd.grad(state.sum(), cell.w))


def test_ways_to_stop_a_gradient(device):
    def step(m, h, x):
        z = h @ m.u + x @ m.w
        with torch.no_grad():
            scale = z.sigmoid()
        return same((z * scale + (z.sin() - z).detach() + h.data * 0.1 + h @ m.u.detach()).tanh())

    check(step, device, u=(H, H), w=(X, H))


def test_random_operators_draw_afresh_at_each_step(device):
    def step(h, x):
        kept = F.dropout(h * 0 + x, 0.25)
        return kept, (
            kept,
            torch.rand_like(h),
            torch.bernoulli(h * 0 + 0.3),
            x * 0 + torch.randn_like(h),
        )

    xs = torch.ones(50, 8, 64, device=device, requires_grad=True)
    kept, uniform, coins, normal = rondo.torch.scan(step, xs[0].detach(), xs, fallback=False)[1]
    for drawn, mean in (((kept == 0).float(), 0.25), (uniform, 0.5), (coins, 0.3), (normal, 0)):
        assert drawn.mean().item() == pytest.approx(mean, abs=0.02)
        assert not torch.equal(drawn[0], drawn[1])
    torch.testing.assert_close(torch.autograd.grad(kept.sum(), xs)[0], kept)


SMOOTH = [torch.tanh, torch.sigmoid, F.silu, F.softplus, torch.sin, F.gelu, F.softsign]


@settings(max_examples=12)
@given(st.randoms(use_true_random=True))
def test_random_cells(device, random):
    torch.manual_seed(random.randrange(1000))
    width, states = random.choice([5, 16, 37]), random.randint(1, 3)
    moves = [
        (
            random.choice(["product", "norm", "mean", "times", "plus", "plus", "learned"]),
            random.choice(SMOOTH),
            random.randrange(states + 1 + count),
            random.randrange(states + 1 + count),
        )
        for count in range(random.randint(3, 6))
    ]

    def combined(m, index, kind, a, b):
        return {
            "product": lambda: a @ m.u[index] + b,
            "norm": lambda: F.layer_norm(a + b + m.gain[index] * 3, [width]),
            "mean": lambda: a * b.mean(1, keepdim=True),
            "times": lambda: a * b,
            "plus": lambda: a - 0.5 * b,
            "learned": lambda: a * m.gain[index] + b,
        }[kind]()

    def step(m, state, x):
        values = [*state, x @ m.w]
        for index, (kind, function, first, second) in enumerate(moves):
            values.append(function(combined(m, index, kind, values[first], values[second])))
        return tuple(torch.tanh(it + values[states]) for it in values[-states:]), values[-2]

    cell = Cell(step, w=(X, width), u=(len(moves), width, width), gain=(len(moves), width))
    state = tuple(torch.randn(B, width) for _ in range(states))
    options = {"reverse": random.random() < 0.5, "lengths": random.choice([None, [T, 1, 4]])}
    assert_like_loop(cell, state, torch.randn(T, B, X), device, **options)
