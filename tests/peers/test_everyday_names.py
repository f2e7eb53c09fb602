"""PyTorch's ways to make, convert and place tensors, and to set the modes of a loop."""

import numpy as np
import pytest
from twins import agree

import opwright as ow

pytestmark = pytest.mark.peer


def modes(t, x):
    seen = []
    with t.inference_mode():
        seen.append((x * 2).requires_grad)
    with t.set_grad_enabled(False):
        seen.append(t.is_grad_enabled())
        with t.set_grad_enabled(True):
            seen.append(t.is_grad_enabled())
    t.set_grad_enabled(False)
    seen.append(t.is_grad_enabled())
    t.set_grad_enabled(True)
    decorated = t.set_grad_enabled(False)(t.is_grad_enabled)
    return seen, t.is_grad_enabled(), decorated(), t.inference_mode()(t.is_grad_enabled)()


def scaled_step(t, x):
    weight = t.nn.Parameter(x.detach().clone())
    optimizer, scaler = t.optim.SGD([weight], lr=0.1), t.amp.GradScaler("cpu")
    with t.amp.autocast(device_type="cpu", dtype=t.bfloat16, enabled=False):
        loss = (weight * weight).sum()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
    return weight.detach()


def own_optimizer(t, x):
    class Averaged(t.optim.Optimizer):
        @t.no_grad()
        def step(self):
            for p in self.param_groups[0]["params"]:
                state = self.state[p]
                if not state:
                    state.update(step=t.zeros(()), total=t.zeros_like(p), rate=0.5, rows=t.ones(7))
                state["step"] += 1
                state["total"] += p.grad
                p.sub_(state["total"] / state["step"], alpha=state["rate"])

    def closure():
        loss = (weight * weight).sum()
        loss.backward()
        return loss.detach()

    weight = t.nn.Parameter(x.detach().clone())
    first, optimizer = t.optim.Adam([weight], fused=False).step(closure), Averaged([weight], {})
    for _ in range(2):
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
    return first, weight.detach(), optimizer.state[weight]


def checkpointed(t, x):
    __import__(f"{t.__name__}.utils.checkpoint")
    return t.utils.checkpoint.checkpoint(t.tanh, x, use_reentrant=False)


def limits(t, x):
    floats = [t.finfo(dtype) for dtype in (t.float, t.half, t.bfloat16)]
    return [(one.bits, one.eps, one.min, one.max, one.tiny) for one in floats], t.iinfo(t.int).min, t.inf, t.pi


def bare_decorators(t, x):
    modes = (t.no_grad, t.enable_grad, t.inference_mode)
    return [mode(lambda: (x * 2).requires_grad)() for mode in modes], t.is_autocast_enabled()


def older_names(t, x):
    leaf = t.autograd.Variable(x * 2, requires_grad=True)
    kinds = [isinstance(one, kind) for one in (x, x.long(), 1) for kind in (t.FloatTensor, t.LongTensor)]
    made = t.Tensor(x), t.FloatTensor(x), x.long().new([1, 2]), x.new(2, 3).zero_(), x.type(t.LongTensor)
    return leaf.grad_fn, (x * 2).grad_fn is None, t.autograd.Variable(x).requires_grad, kinds, made


def formats(t, x):
    kept = x.clone(memory_format=t.preserve_format), t.zeros_like(x, memory_format=t.preserve_format)
    return kept, x.contiguous(memory_format=t.contiguous_format), x.to(memory_format=t.preserve_format)


PROGRAMS = [
    bare_decorators,
    older_names,
    formats,
    lambda t, x: (x.to(int), x.to(dtype=bool), t.zeros(2, dtype=bool), t.tensor([1.5], dtype=int), +x),
    lambda t, x: (f"{t.tensor(0.1)} {t.tensor(3)}", reversed(x.flatten()), t.atleast_1d(x), t.atleast_2d(x)),
    lambda t, x: (t.special.expm1(x), t.special.expit(x), t.linalg.norm(x), t.linalg.vector_norm(x, 1)),
    lambda t, x: (x.tanh().atanh(), x.sigmoid().logit(), t.logit(x, 0.2), t.xlogy(2, x * x + 1), (x > 0).argwhere()),
    lambda t, x: [one.detach().unique(return_inverse=True, return_counts=True) for one in (x.round(), x.long(), x > 0)],
    lambda t, x: (x.abs().long().flatten().bincount(), t.bincount(x.abs().long().flatten(), minlength=9)),
    lambda t, x: [t.bucketize(x.round(), t.tensor([-1, 0, 0, 1]), right=right) for right in (False, True)],
    lambda t, x: (x.float(), x.long(), x.int(), x.bool(), x.detach().half(), x.detach().bfloat16()),
    lambda t, x: (x.to(t.long), x.to(dtype=t.bool), x.to(x > 0), x.to("cpu", t.int), x.to(x.device), x.type(t.long)),
    lambda t, x: (x.cpu(), x.to(device="cpu", dtype=t.float, non_blocking=True, copy=True), (x > 0).type_as(x)),
    lambda t, x: (x.new_zeros(2, 3), x.long().new_ones((2,)), x.new_full([], 2), x.new_tensor([1, 2])),
    lambda t, x: (x.view_as(x[None]), x.reshape_as(x.flatten()), x.expand_as(t.ones(2, *x.shape))),
    lambda t, x: (t.zeros_like(x, dtype=t.long, device=x.device), t.arange(3, device=t.device("cpu"))),
    lambda t, x: (t.as_tensor(x), t.as_tensor([1, 2], dtype=t.float), t.from_numpy(np.arange(3))),
    lambda t, x: (t.Tensor([1, 2]), t.LongTensor([[3]]), t.BoolTensor([1, 0]), tuple(t.FloatTensor(2, 3).shape)),
    lambda t, x: (t.is_tensor(x), t.is_tensor(1), t.numel(x), x.nelement(), x.is_floating_point(), x.element_size()),
    lambda t, x: (t.tensor([x.detach().sum(), t.tensor(2.0)]), x.shape == t.Size(x.shape)),
    modes,
    scaled_step,
    own_optimizer,
    checkpointed,
    limits,
]


@pytest.mark.parametrize("shape", ["ab", "", "a0"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_what_pytorch_does(program, shape):
    agree(program, shape)


EDGES = np.float32([0, -1, 1, 2, np.inf, np.nan])
OF_MATRICES = [
    lambda t, x: t.bincount(x[0].abs().long(), x[1].detach()),
    lambda t, x: (x.sum(axis=0), x.mean(1, keepdims=True), x.max(axis=1), x.std(axis=-1, keepdims=True)),
    lambda t, x: (t.cumprod(x, axis=0), t.cat([x, x], axis=1), x.softmax(axis=0), (x * 1).unsqueeze_(axis=1)),
    lambda t, x: (t.linalg.norm(x, axis=1, keepdims=True), t.linalg.norm(x, "fro"), t.linalg.norm(x, 1, -1)),
    lambda t, x: (x.diff(), t.diff(x, 2, 0, x[:1], x), x.diff(9), x.diff(0, prepend=x), (x > 0).diff(), x.trace()),
    lambda t, x: (x.tensor_split(7), x.tensor_split([1, -1, 99], 1), t.tensor_split(x, t.tensor([2, 1]))),
    lambda t, x: ((x * 2).fill_diagonal_(-9), t.searchsorted(x.sort().values, x, side="right")),
    lambda t, x: (
        t.searchsorted(t.arange(3), 1),
        t.searchsorted(t.arange(0), x),
        t.searchsorted(t.arange(3), t.tensor(EDGES)),
    ),
    lambda t, x: (t.xlogy(t.tensor(EDGES)[:, None], t.tensor(EDGES)), t.tensor(EDGES).atanh(), t.tensor(EDGES).logit()),
    lambda t, x: (t.xlogy(x.relu(), x * x), t.xlogy(x * 0, -x * x), t.tensor(EDGES).unique()),
]


@pytest.mark.parametrize("program", OF_MATRICES)
def test_a_program_of_a_matrix_gives_what_pytorch_does(program):
    agree(program, "ab")


LAYERS = {
    "linear": lambda nn: nn.Linear(4, 3),
    "convolution": lambda nn: nn.Conv1d(2, 3, 2),
    "transposed": lambda nn: nn.ConvTranspose1d(2, 3, 2),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda nn, layer: nn.utils.weight_norm(layer),
        lambda nn, layer: nn.utils.weight_norm(layer, dim=None),
        lambda nn, layer: nn.utils.spectral_norm(layer, n_power_iterations=2),
        lambda nn, layer: nn.DataParallel(layer),
    ],
)
def test_a_wrapped_layer_trains_as_in_pytorch(wrap, layer):
    def program(t, x):
        model, rng = wrap(t.nn, LAYERS[layer](t.nn)), np.random.default_rng(0)
        start = {name: np.float32(rng.normal(size=one.shape)) for name, one in model.state_dict().items()}
        model.load_state_dict({name: t.tensor(values) for name, values in start.items()})
        optimizer = t.optim.SGD(model.parameters(), 0.01)

        def step(x):
            optimizer.zero_grad()
            (model(x) * model(x + 1)).mean().backward()
            optimizer.step()

        for run in [step, *[ow.capture(step) if t is ow else step] * 4]:
            run(x.detach())
        result = getattr(model, "module", model).weight.detach().clone(), model.eval()(x)
        if hasattr(model, "weight_g"):
            t.nn.utils.remove_weight_norm(model)
        return result, model(x), model.state_dict()

    agree(program, "a24")


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_amsgrad(name):
    def program(t, x):
        weight = t.nn.Parameter(x.detach().clone())
        optimizer = getattr(t.optim, name)([weight], 0.1, (0.8, 0.5), weight_decay=0.1, amsgrad=True)
        step = ow.capture(optimizer.step) if t is ow else optimizer.step
        weight.grad = t.zeros_like(weight)
        for size in (3, 1, 0.1, 5, 0.1):
            weight.grad.copy_(x.detach() * size)
            step()
        return weight.detach(), optimizer.state[weight]["max_exp_avg_sq"]

    agree(program, "ab")


def halving(schedules, optimizer):
    class Halving(schedules._LRScheduler):
        factor = 2

        def get_lr(self):
            self.factor /= 2
            return [rate * self.factor + self.last_epoch + self._step_count for rate in self.base_lrs]

    return Halving(optimizer, -1)


SCHEDULES = [
    lambda s, o: s.MultiStepLR(o, [0, 2, 2, 7], 0.5),
    lambda s, o: s.ExponentialLR(o, 0.9, last_epoch=-1),
    lambda s, o: s.ConstantLR(o, 0.25, 6),
    lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, eta_min=0.01),
    lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2),
    lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 8)], [3]),
    lambda s, o: s.SequentialLR(o, [s.ExponentialLR(o, 0.5), s.ConstantLR(o, 0.1, 2), halving(s, o)], [2, 7]),
    lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.1, 7), s.ExponentialLR(o, 0.9)]),
    halving,
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("make", SCHEDULES)
def test_a_schedule_gives_pytorchs_rates_and_resumes(make):
    def program(t):
        def start():
            groups = [{"params": [t.zeros(1)], "lr": lr} for lr in (1.0, 0.3)]
            return make(t.optim.lr_scheduler, t.optim.SGD(groups))

        schedule, rates = start(), []
        for step in range(12):
            if step == 5 and t is ow:
                state, schedule = schedule.state_dict(), start()
                schedule.load_state_dict(state)
            rates.append([group["lr"] for group in schedule.optimizer.param_groups])
            schedule.step()
        return rates

    agree(program)


def test_samplers_and_joined_datasets():
    def program(t):
        data = t.utils.data
        joined = data.ConcatDataset([range(3), [], range(10, 14)])
        batches = data.BatchSampler(data.SequentialSampler(joined), 3, False)
        drawn = [
            data.RandomSampler(joined, num_samples=14),
            data.RandomSampler([5], True, 3),
            data.SubsetRandomSampler([4, 1]),
            data.WeightedRandomSampler([0, 2, 0, 1], 2, replacement=False),
            data.WeightedRandomSampler(t.tensor([0.0, 2]), 3),
        ]
        loaded = list(data.DataLoader(joined, batch_sampler=batches))
        return (
            joined[-1],
            len(batches),
            len(data.DataLoader(joined).sampler),
            loaded,
            [(len(one), sorted(one)) for one in drawn],
        )

    agree(program)


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "int32", "bool"])
def test_tensors_pass_between_the_libraries(name):
    import torch

    theirs = (torch.randn(3, 4, requires_grad=True, generator=torch.manual_seed(0)) * 9).to(getattr(torch, name)).T
    ours = ow.tensor(theirs)
    assert ours.dtype is getattr(ow, name)
    assert ours.tolist() == theirs.tolist() == torch.from_dlpack(ours).tolist()
