"""Situations in which other recurrent layers have let their users down."""

import hashlib
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, stack_module_state, vmap
from torch.nn.utils import parametrizations, prune

import rondo.torch
from rondo.torch import GRU, LSTM
from rondo.torch._kernels import dropout_mask
from support import (
    BATCH,
    HIDDEN,
    INPUT,
    LAYERS,
    STEPS,
    assert_match,
    assert_same_bits,
    exact,
    flatten,
    loss_of,
    output_of,
    random_input,
    random_state,
    run_python,
    start_python,
    step_loop,
    torch_twin,
    with_gradients,
)


def test_an_empty_sequence(device):
    module = LSTM(INPUT, HIDDEN, bidirectional=True).to(device)
    x, hx, lengths = random_input(device), random_state(module, BATCH), [5, 0, 12, 1]
    actual = with_gradients(module(x, hx, lengths=lengths), x, hx, module)
    y, h, c, dx, *_ = actual
    assert not y[:, 1].any() and not dx[:, 1].any()
    assert_same_bits((h[:, 1], c[:, 1]), (hx[0][:, 1], hx[1][:, 1]))
    twin, x, hx = torch_twin(module), exact(x), exact(hx)
    assert_match(actual, with_gradients(step_loop(twin, x, hx, lengths)[:2], x, hx, twin))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_lengths_on_the_device(device, dtype):
    module, x = LSTM(INPUT, HIDDEN, bidirectional=True).to(device), random_input(device)

    def run(lengths):
        y, (h, _) = module(x, lengths=lengths)
        gradients = torch.autograd.grad(y.square().sum(), [x, *module.parameters()])
        # A graph that lived on would tie the parameters to the default stream, and break capture.
        return y.detach(), h.detach(), gradients

    expected, lengths = run([3, 12, 7, 1]), torch.tensor([3, 12, 7, 1], dtype=dtype, device=device)
    # Capture fails on any wait for the device, in PyTorch or in rondo.
    actual = captured(lambda: run(lengths))() if device == "cuda" else run(lengths)
    assert_same_bits(actual, expected)


def test_missing_steps(device):
    module = GRU(INPUT, HIDDEN, bidirectional=True).to(device)
    mask = torch.tensor([[1, 1, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1]], dtype=torch.bool).T
    x = torch.randn(6, 2, INPUT).masked_fill(~mask[..., None], torch.nan)
    x = x.to(device).requires_grad_()
    twin, x64 = torch_twin(module), exact(x)
    y, h = module(x, mask=mask)
    assert not y[~mask].any()
    kept = [(y[mask[:, row], row], h[:, row]) for row in range(2)]
    deleted = [twin(x64[mask[:, row], row]) for row in range(2)]
    assert_match(with_gradients(kept, x, module), with_gradients(deleted, x64, twin))


@pytest.mark.parametrize("steps", [65_535, 65_536, 200_000])
@torch.no_grad()
def test_a_very_long_input(device, steps):
    module, x = LSTM(4, 24, 3).to(device), torch.randn(steps, 2, 4, device=device)
    pieces, state = [], None
    for chunk in x.split(4096):
        y, state = module(chunk, state)
        pieces.append(y)
    assert_match(module(x), (torch.cat(pieces), state))


@pytest.mark.parametrize(
    "view",
    [
        lambda base: base[1:25:2, :4, 3:19:2],
        lambda base: base[:8, :4, :12].transpose(0, 2),
        lambda base: base[:12, :1, :8].expand(-1, 4, -1),
        lambda base: base[0, 0, :1].expand(12, 4, 8),
        lambda base: torch.complex(base, base)[:12, :4, :8].conj().imag,
    ],
    ids=["sliced", "transposed", "expanded", "scalar", "negated"],
)
def test_views_equal_their_copies(device, view):
    module, base = LSTM(INPUT, HIDDEN).to(device), random_input(device, 25, 5, 20)
    copied = view(base).clone(memory_format=torch.contiguous_format)
    assert_match(
        with_gradients(module(view(base)), base, module),
        with_gradients(module(copied), base, module),
        1e-5,
    )


class Sandwich(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.lstm, self.last = nn.Linear(8, 256), LSTM(256, 256, 6), nn.Linear(256, 3)

    def forward(self, x):
        return self.last(self.lstm(self.first(x))[0])


def test_compiled_equals_eager(device):
    torch.compiler.reset()
    model, x = Sandwich().to(device), random_input(device, 16)
    compiled = torch.compile(model, fullgraph=True)
    assert_match(with_gradients(compiled(x), x, model), with_gradients(model(x), x, model), 1e-5)


def test_the_compiled_graph_does_not_grow_with_the_steps(device):
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func

    def operators(steps):
        found = []

        def record(graph, _):
            found.extend(str(node.target) for node in graph.graph.nodes)
            return make_boxed_func(graph.forward)

        torch.compiler.reset()
        backend = aot_autograd(fw_compiler=record, bw_compiler=record)
        compiled = torch.compile(Sandwich().to(device), backend=backend, fullgraph=True)
        compiled(random_input(device, steps, 1)).sum().backward()
        return found

    short = operators(16)
    assert short.count("rondo.forward.default") == short.count("rondo.backward.default") == 1
    assert len(operators(512)) == len(short)


def test_ensembles_and_per_sample_gradients(device):
    modules = [GRU(INPUT, HIDDEN).to(device) for _ in range(3)]
    first, xs = modules[0], torch.randn(3, STEPS, BATCH, INPUT, device=device)

    def stacked(results):
        return [torch.stack(parts) for parts in zip(*map(flatten, results), strict=True)]

    assert_match(vmap(first)(xs), stacked(first(x) for x in xs))
    weights, _ = stack_module_state(modules)
    assert_match(
        vmap(lambda own: functional_call(first, own, xs[0]))(weights),
        stacked(module(xs[0]) for module in modules),
    )

    def loss(own, x):
        return functional_call(first, own, x)[0].square().sum()

    own = dict(first.named_parameters())
    assert_match(
        vmap(grad(loss), in_dims=(None, 0))(own, xs),
        stacked(torch.autograd.grad(loss(own, x), list(own.values())) for x in xs),
    )


def test_episodes_that_end_inside_the_window(device):
    module, x = LSTM(512, 128).to(device), random_input(device, 128, 8, 512)
    resets = torch.rand(128, 8) < 0.05
    resets[60] = True
    twin, x64 = torch_twin(module), exact(x)
    assert_match(
        with_gradients(module(x, resets=resets), x, module),
        with_gradients(step_loop(twin, x64, resets=resets)[:2], x64, twin),
    )
    (dx,) = torch.autograd.grad(loss_of(module(x, resets=resets)[0][60:]), x)
    assert not dx[:60].any() and dx[60].all()


@pytest.mark.parametrize("kind", LAYERS)
def test_a_gradient_penalty(device, kind):
    def run(layer, x):
        # The second call's state depends on the weights too.
        first, state = layer(x[:2])
        (dx,) = torch.autograd.grad(loss_of((first, layer(x[2:], state))), x, create_graph=True)
        return torch.autograd.grad(dx.norm(), list(layer.parameters()))

    module, x = getattr(rondo.torch, kind)(INPUT, 4).to(device), random_input(device, 5, 2)
    assert_match(run(module, x), run(torch_twin(module), exact(x)))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_dropout_on_the_recurrent_path(device, kind, create_graph):
    layer = getattr(rondo.torch, kind)
    module = layer(INPUT, 64, 2, dropout=0.5, recurrent_dropout=0.25).to(device)
    x, hx = random_input(device, 20, 8), random_state(module, 8)
    outputs = module(x, hx)
    (seed,) = (t for t in flatten(outputs[0].grad_fn.saved_tensors) if t.dtype == torch.int64)
    recurrent = exact(dropout_mask(seed, (2, 8, 64), 0.25, None))
    between = exact(dropout_mask(seed, (20, 8, 64), 0.5, 0))
    assert recurrent.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (recurrent == 0).double().mean() == pytest.approx(0.25, abs=0.06)

    leaves = flatten([x, hx, list(module.parameters())])
    gradients = torch.autograd.grad(loss_of(outputs), leaves, create_graph=create_graph)
    twin, x64, hx64 = torch_twin(module), exact(x), exact(hx)
    expected = step_loop(twin, x64, hx64, between=[between], recurrent=recurrent)[:2]
    assert_match((outputs, gradients), with_gradients(expected, x64, hx64, twin))
    assert_match(module.eval()(x, hx), twin(x64, hx64))


def test_the_cell_state_of_every_step(device):
    module, x = LSTM(INPUT, HIDDEN).to(device), random_input(device, 40)
    y, _, cells = module(x, return_cells=True)
    assert cells.shape == (40, 4, 16)
    assert_match(module(x[18:], (y[17:18], cells[17:18]))[0], y[18:])
    twin, x64 = torch_twin(module), exact(x)
    assert_match(
        with_gradients(cells, x, module), with_gradients(step_loop(twin, x64)[2], x64, twin)
    )


def digest_of(tensors):
    return hashlib.sha256(b"".join(t.detach().cpu().numpy().tobytes() for t in tensors)).hexdigest()


def digests_of_seeded_runs(device):
    torch.set_num_threads(2)
    torch.backends.cudnn.allow_tf32 = False
    digests = set()
    for _ in range(10):
        torch.manual_seed(7)
        module = LSTM(INPUT, 256, 3, dropout=0.1, bidirectional=True).to(device)
        x = random_input(device)
        digests.add(digest_of(with_gradients(module(x), x, module)))
    return digests


def test_a_seeded_run_repeats_to_the_bit(device):
    (digest,) = digests_of_seeded_runs(device)
    program = f"import test_field_faults as t; print(*t.digests_of_seeded_runs({device!r}))"
    assert run_python("-c", program).split() == [digest]


@pytest.mark.parametrize("steps", [1, STEPS])
def test_weights_that_change_between_calls(device, steps):
    module, x = LSTM(INPUT, HIDDEN).to(device).eval(), random_input(device, steps)
    weight, hx = module.weight_hh_l0, random_state(module, BATCH)

    def optimise():
        loss_of(module(x, hx)).backward()
        torch.optim.SGD(module.parameters(), 0.1).step()

    for change in (
        optimise,
        lambda: module.load_state_dict(nn.LSTM(INPUT, HIDDEN).state_dict()),
        lambda: weight.data.mul_(2),
        lambda: setattr(weight, "data", torch.randn_like(weight).T.contiguous().T / 4),
    ):
        with torch.no_grad():
            before = module(x, hx)[0]
        change()
        with torch.no_grad():
            after = module(x, hx)[0]
        assert not torch.allclose(before, after)
        assert_match(after, torch_twin(module)(exact(x), exact(hx))[0])


@pytest.mark.parametrize("method", ["weight_norm", "hooked_weight_norm", "prune"])
def test_weights_computed_from_other_tensors(device, method):
    def train(layer, x):
        optimiser = torch.optim.SGD(layer.parameters(), 0.02)
        for _ in range(3):
            optimiser.zero_grad()
            layer.flatten_parameters()
            loss_of(layer(x)).backward()
            optimiser.step()
        if method == "prune":
            prune.remove(layer, "weight_hh_l0")
        return layer(x), list(layer.parameters())

    module, x = LSTM(INPUT, HIDDEN).to(device), random_input(device)
    twin = torch_twin(module)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # The hooked form is deprecated.
        for layer in (module, twin):
            if method == "prune":
                prune.l1_unstructured(layer, "weight_hh_l0", 0.5)
            elif method == "weight_norm":
                parametrizations.weight_norm(layer, "weight_hh_l0")
            else:
                nn.utils.weight_norm(layer, "weight_hh_l0")
    expected = train(twin, exact(x))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_match(train(module, x), expected)


@pytest.mark.parametrize(
    ("stored", "autocast"),
    [(torch.bfloat16, None), (torch.float32, torch.bfloat16), (torch.float32, torch.float16)],
)
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_half_precision_and_autocast(device, kind, stored, autocast):
    module = getattr(rondo.torch, kind)(INPUT, HIDDEN, 2).to(device, stored)
    x, hx = random_input(device, dtype=stored), random_state(module, BATCH)
    with torch.autocast(device, autocast, enabled=autocast is not None):
        outputs = module(x, hx)
    assert {tensor.dtype for tensor in flatten(outputs)} == {autocast or stored}
    twin, x64, hx64 = torch_twin(module), exact(x), exact(hx)
    assert_match(outputs, twin(x64, hx64), 3e-2)
    loss_of(outputs).backward()
    loss_of(twin(x64, hx64)).backward()
    for ours, theirs in zip(module.parameters(), twin.parameters(), strict=True):
        assert ours.grad.dtype == stored
        assert (exact(ours.grad) - theirs.grad).norm() < 3e-2 * theirs.grad.norm()


@pytest.mark.parametrize("flushing", [False, True])
@torch.no_grad()
def test_silence_leaves_the_floating_point_mode_alone(flushing):
    module = LSTM(1, 32)
    module.bias_ih_l0.zero_()[32:64] = 3
    module.bias_hh_l0.zero_()
    x = torch.cat((torch.randn(100, 1, 1), torch.zeros(48_000, 1, 1)))
    denormal = np.float32(1e-40)
    torch.set_flush_denormal(flushing)
    try:
        outputs = module(x)
        flushed = (denormal * np.float32(2)).view(np.int32) == 0
    finally:
        torch.set_flush_denormal(False)
    assert flushed == flushing
    assert_match(outputs, torch_twin(module)(exact(x)))


def test_cuda_training_needs_no_compiler(cuda, tmp_path):
    program = """
import torch, warnings, rondo.torch
warnings.filterwarnings("error", "rondo")
module = rondo.torch.LSTM(8, 16).cuda()
module(torch.randn(12, 4, 8, device="cuda"))[0].sum().backward()
assert module.weight_hh_l0.grad.abs().sum() > 0
"""

    def train_and_list_the_cache():
        run_python("-c", program, PATH="", CUDA_HOME=None, CUDA_PATH=None, RONDO_CACHE_DIR=tmp_path)
        return {path: path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}

    first = train_and_list_the_cache()
    assert first
    assert train_and_list_the_cache() == first


def captured(work):
    """Captures `work` in a CUDA graph. The result replays it, and returns copies of its tensors."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        results = [tensor.detach() for tensor in flatten(work())]

    def replay():
        graph.replay()
        return [tensor.clone() for tensor in results]

    return replay


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_cuda_graphs(cuda, dropout):
    module, x = LSTM(INPUT, 512, 2, dropout=dropout).to(cuda), random_input(cuda)

    def run():
        y, _ = module(x)
        return y.detach(), torch.autograd.grad(y.square().sum(), [x, *module.parameters()])

    run()
    replay = captured(run)
    for _ in range(3):
        x.data.normal_()
        if dropout:
            first, second = replay()[0], replay()[0]
            assert first.isfinite().all() and not torch.equal(first, second)
        else:
            assert_same_bits(replay(), run())


@torch.no_grad()
def mismatches_on_streams(layer_count, stream_count):
    """Of 1,000 calls on each stream, those that differ from a serial run."""
    modules = [LSTM(INPUT, 1024).cuda() for _ in range(layer_count)]
    jobs = []
    for index in range(stream_count):
        module, x = modules[index % layer_count], torch.randn(200, 4, INPUT, device="cuda")
        jobs.append((torch.cuda.Stream(), module, x, module(x)[0], x.new_zeros(())))
    torch.cuda.synchronize()
    for _ in range(1000):
        for stream, module, x, serial, mismatches in jobs:
            with torch.cuda.stream(stream):
                mismatches += (module(x)[0] != serial).any()
    torch.cuda.synchronize()
    return sum(int(job[-1]) for job in jobs)


@pytest.mark.parametrize("layer_count", [1, 2])
def test_two_cuda_streams(cuda, layer_count):
    assert mismatches_on_streams(layer_count, stream_count=2) == 0


def test_two_cuda_processes(cuda):
    program = "import test_field_faults as t; print(t.mismatches_on_streams(1, 1))"
    processes = [start_python("-c", program) for _ in range(2)]
    assert [output_of(process, timeout_seconds=120).strip() for process in processes] == ["0", "0"]
