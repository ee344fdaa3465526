"""Tensors on the simulated device behave as on a real one."""

import copy
import gc
import io
import pickle
import threading
import weakref

import pytest
import torch
from sim_chips import simulating
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from opreg_sim import NotSimulatedError, native_hooks

NPU = torch.device("npu", 0)


def same(actual, expected, **tolerances):
    assert actual.device == NPU
    torch.testing.assert_close(
        actual.detach().cpu(), expected.detach(), **tolerances or {"rtol": 0, "atol": 0}
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda **where: torch.zeros(2, 3, **where),
        lambda **where: torch.full((2,), 7, **where),
        lambda **where: torch.arange(1, 9, 2, **where),
        lambda **where: torch.eye(3, **where),
        lambda **where: torch.linspace(0, 1, 5, **where),
        lambda **where: torch.tensor([[1.5, 2]], **where),
        lambda **where: torch.ones_like(torch.empty(2), **where),
        lambda **where: torch.empty(0, 3, **where),
        lambda **where: torch.tril_indices(3, 3, **where),
    ],
)
def test_factories(make):
    same(make(device="npu"), make())
    with torch.device("npu"):
        made = make()
    assert type(made) is torch.Tensor
    same(made, make())


def test_moves_copy():
    host = torch.arange(6.0).view(2, 3).t()
    for moved in (host.npu(), host.to("npu"), host.to(0), host.to("npu:0", non_blocking=True)):
        assert moved.is_npu and moved.stride() == host.stride() and moved.npu() is moved
        back = moved.to("cpu", non_blocking=True)
        moved.zero_()
        assert torch.equal(back, host) and host.sum() == 15
    assert torch.ones_like(host.npu(), device="cpu").is_cpu
    assert torch.empty(3, 2).copy_(host.npu()).equal(host)
    assert host.npu().tolist() == host.tolist()
    assert repr(torch.ones(1).npu()) == "tensor([1.], device='npu:0')"
    with pytest.raises(TypeError, match="npu"):
        host.npu().numpy()


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn_x2"])
def test_narrow_floats_keep_their_bits(name):
    bits = torch.arange(24, dtype=torch.uint8).view(4, 6)
    host = bits.view(getattr(torch, name))
    same(host.npu().view(torch.uint8), bits)
    same(host.t().npu().contiguous().view(torch.uint8), bits.t())
    assert host.npu()[:, ::2].cpu().view(torch.uint8).equal(bits[:, ::2])


def test_views_share_memory_and_version():
    base = torch.zeros(2, 3, device="npu")
    view = base.t()[1]
    view += 1
    same(base, torch.tensor([[0.0, 1, 0]] * 2))
    assert base._version == view._version == 1 and view._base is base
    assert base.view(-1).data_ptr() == base.data_ptr() != 0
    assert base.add_(1) is base


def test_conjugate_and_negative_views():
    host = torch.randn(3, 3, dtype=torch.complex64)
    with simulating(limits=False):
        same(host.npu().conj() @ host.npu(), host.conj() @ host)
    same(host.npu().conj().imag.clone(), -host.imag)
    assert host.npu().conj().cpu().equal(host.conj())


def test_resizing_takes_aliases_along():
    tensor = torch.arange(4.0, device="npu")
    alias = tensor[1:]
    tensor.resize_(1 << 20)[1] = 9
    same(alias, torch.tensor([9.0, 2, 3]))
    assert alias.data_ptr() == tensor.data_ptr() + 4
    out = torch.empty(0, device="npu")
    assert torch.add(alias, 1, out=out) is out
    same(out, torch.tensor([10.0, 3, 4]))


def test_a_failed_op_that_resized_its_output_leaves_no_dangling_memory():
    out = torch.empty(0, device="npu")
    with pytest.raises((IndexError, RuntimeError)):
        torch.index_select(torch.ones(2, 4096, device="npu"), 0, torch.tensor([0, 5], device="npu"), out=out)
    assert out.untyped_storage().nbytes() == out.numel() * 4 > 0
    assert out.fill_(1).sum() == out.numel()


def test_set_and_data_assignment():
    source, target = torch.arange(6.0, device="npu"), torch.empty(0, device="npu")
    same(target.set_(source.untyped_storage(), 1, (2, 2), (2, 1)), torch.tensor([[1.0, 2], [3, 4]]))
    assert target.set_(source).is_set_to(source)
    assert target.set_().shape == (0,)
    target.data = source[2:]
    same(target, torch.arange(2.0, 6))
    for bad in (lambda: target.set_(torch.ones(2)), lambda: torch.ones(2).set_(source)):
        with pytest.raises(RuntimeError, match="storage"):
            bad()


def test_storages():
    tensor = torch.arange(8, dtype=torch.uint8, device="npu")
    storage = tensor.untyped_storage()
    assert storage.new().device == storage.clone().device == storage.cpu().npu().device == NPU
    assert torch.UntypedStorage([1, 2], device="npu").tolist() == [1, 2]
    borrowed = torch.empty(0, dtype=torch.uint8, device="npu").set_(storage[2:5])
    borrowed += 10
    assert storage.cpu().tolist() == [0, 1, 12, 13, 14, 5, 6, 7]
    assert storage.resize_(4096).nbytes() == 4096
    assert tensor.tolist() == [0, 1, 12, 13, 14, 5, 6, 7]


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        saved_and_loaded,
        lambda value: saved_and_loaded(value, _use_new_zipfile_serialization=False),
        lambda value: pickle.loads(pickle.dumps(value)),
    ],
)
def test_duplicates_are_independent(duplicate):
    base = torch.arange(6.0, device="npu")
    whole, part = duplicate([base, base[2:]])
    base.zero_()
    same(whole, torch.arange(6.0))
    same(part + 1, torch.arange(3.0, 7))


def test_load_maps_locations():
    file = io.BytesIO()
    torch.save(torch.ones(2), file)
    same(torch.load(io.BytesIO(file.getvalue()), map_location="npu"), torch.ones(2))


def test_memory_is_freed_without_the_collector():
    gc.collect()
    gc.disable()
    try:
        before = torch.npu.memory_allocated()
        tensor = torch.ones(1024, device="npu")
        host = weakref.ref(tensor.untyped_storage().host)
        assert torch.npu.memory_allocated() == before + 4096 + 512
        for _ in range(5):
            torch.cat([tensor.add_(1), tensor]).max(0)
        del tensor
        assert torch.npu.memory_allocated() == before and host() is None
    finally:
        gc.enable()


def test_mixed_devices_are_refused_as_on_hardware():
    device, host = torch.ones(2, 2, device="npu"), torch.ones(2, 2)
    for call in (
        lambda: device + host,
        lambda: host @ device,
        lambda: torch.cat([device, host]),
        lambda: torch.add(device, device, out=host),
        lambda: torch.tensor(1.0).add_(device.sum()),
        lambda: F.embedding(torch.tensor([0]), device),
        lambda: host[torch.tensor([0], device="npu")],
        lambda: host.index_put_((torch.tensor([0], device="npu"),), torch.tensor(5.0)),
    ):
        with pytest.raises(RuntimeError, match="same device"):
            call()
    assert host.sum() == 4
    same(device * torch.tensor(3.0), host * 3)
    same(device[torch.tensor([1])], host[1:])


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.float16, torch.float32])
@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("number", [3, 2.3, True])
def test_python_numbers_promote_as_on_the_cpu(dtype, shape, number):
    host = torch.full(shape, 7, dtype=dtype)
    for op in (torch.remainder, torch.fmod, torch.copysign, torch.xlogy, torch.mul, lambda x, n: n % x):
        same(op(host.npu(), number), op(host, number))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (
            lambda: nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.SiLU(), nn.MaxPool2d(2)),
            (2, 2, 5, 5),
        ),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0), (3, 2, 8)),
        (lambda: nn.LSTM(4, 5, num_layers=2, bidirectional=True), (3, 2, 4)),
        (lambda: nn.GRU(4, 5, bias=False), (3, 2, 4)),
        (lambda: nn.GRUCell(4, 5), (2, 4)),
    ],
)
def test_modules_train_as_on_the_cpu(make, shape):
    torch.manual_seed(0)
    host, x = make(), torch.randn(shape)
    device = copy.deepcopy(host).npu()
    for model, given in ((host, x), (device, x.npu())):
        result = model(given)
        (result[0] if isinstance(result, tuple) else result).sin().sum().backward()
    for ours, theirs in zip(device.parameters(), host.parameters(), strict=True):
        same(ours.grad, theirs.grad, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("how", [{}, {"foreach": True}, {"fused": True}])
def test_optimizers(how):
    weights = [nn.Parameter(torch.ones(3, device=device)) for device in ("npu", "cpu")]
    for weight in weights:
        optimizer = torch.optim.AdamW([weight], lr=0.1, **how)
        for _ in range(2):
            weight.square().sum().backward()
            optimizer.step()
    same(*weights, rtol=1e-6, atol=0)


def test_an_encoder_infers_with_padding():
    host = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True), 1)
    x, padding = torch.randn(1, 3, 8), torch.tensor([[False, False, True]])
    with torch.no_grad():
        result = copy.deepcopy(host).npu().eval()(x.npu(), src_key_padding_mask=padding.npu())
        same(result, host(x, src_key_padding_mask=padding), rtol=1e-4, atol=1e-5)


def test_attention_needs_no_quadratic_memory():
    host = torch.randn(1, 1, 1024, 8)
    torch.npu.reset_peak_memory_stats()
    result = F.scaled_dot_product_attention(*[host.npu()] * 3, is_causal=True)
    assert torch.npu.max_memory_allocated() - torch.npu.memory_allocated() < 1024 * 1024
    same(result, F.scaled_dot_product_attention(host, host, host, is_causal=True))


def fail(*anything):
    raise KeyError("from a hook")


def test_an_error_in_a_backward_hook_reaches_the_caller():
    x = torch.ones(2, device="npu", requires_grad=True)
    hooked = x * 2
    hooked.register_hook(fail)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, fail):
        saved = x * x
    for result in (hooked, saved):
        with pytest.raises(KeyError, match="from a hook"):
            result.sum().backward()
    same(torch.autograd.grad((x * 3).sum(), x)[0], torch.full((2,), 3.0))


def test_a_gradient_that_is_known_to_be_zero():
    x = torch.ones(2, device="npu", requires_grad=True)
    same(torch.autograd.grad(x.sgn().sum(), x)[0], torch.zeros(2))


def test_gradients_cross_devices():
    x = torch.ones(2, requires_grad=True)
    (x.npu() * 2).cpu().sum().backward()
    assert x.grad.tolist() == [2, 2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype):
    layer, x = nn.Linear(4, 4).npu(), torch.randn(2, 4, device="npu")
    with torch.autocast("npu", dtype=dtype):
        hidden = layer(x)
        assert hidden.dtype == hidden.relu().dtype == dtype
        assert hidden.softmax(-1).dtype == torch.dot(hidden[0], x[0]).dtype == torch.float32
        assert (x.cpu() @ x.cpu().t()).dtype == torch.float32
        assert torch.sum(hidden, dtype=dtype).dtype == dtype
    hidden.sum().backward()
    assert layer.weight.grad.dtype == torch.float32


def test_grad_scaler_skips_a_step_that_overflows():
    layer = nn.Linear(2, 1).npu()
    before = layer.weight.detach().cpu()
    optimizer, scaler = (
        torch.optim.SGD(layer.parameters(), lr=1),
        torch.npu.amp.GradScaler(init_scale=2.0**20),
    )
    with torch.npu.amp.autocast():
        loss = layer(torch.ones(1, 2, device="npu")).sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    same(layer.weight, before)
    assert scaler.get_scale() == 2.0**19


def test_the_callers_modes_do_not_reach_the_host():
    seen = []

    class Spy(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    x = torch.ones(2, 2, device="npu")
    with torch.autocast("cpu"), torch.device("meta"), Spy():
        product = x @ x
    assert seen == [torch.ops.aten.mm.default]
    same(product, torch.full((2, 2), 2.0))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.randn(9, device="npu"),
        lambda: torch.randint(1000, (9,), device="npu"),
        lambda: torch.empty(9, device="npu").uniform_(),
        lambda: torch.rand_like(torch.empty(9, device="npu")),
        lambda: F.dropout(torch.ones(99, device="npu")),
        lambda: torch.poisson(torch.full((9,), 50.0, device="npu")),
    ],
)
def test_the_device_has_its_own_generator(draw):
    torch.manual_seed(1)
    host_state, first = torch.get_rng_state(), draw()
    state, second = torch.npu.get_rng_state(), draw()
    assert torch.equal(torch.get_rng_state(), host_state) and not torch.equal(first, second)
    torch.npu.set_rng_state(state)
    assert torch.equal(draw(), second)
    torch.npu.manual_seed(1)
    assert torch.equal(draw(), first) and torch.npu.initial_seed() == 1


def test_a_generator_can_be_made_for_the_device():
    state = torch.npu.get_rng_state()
    draws = [torch.randn(4, device="npu", generator=torch.Generator("npu").manual_seed(3)) for _ in range(2)]
    assert torch.equal(*draws) and torch.equal(state, torch.npu.get_rng_state())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_products_accumulate_in_float32(dtype):
    left, right = torch.randn(8, 300).to(dtype), torch.randn(300, 8).to(dtype)
    same(left.npu() @ right.npu(), (left.float() @ right.float()).to(dtype))
    with pytest.raises(RuntimeError, match="dtype"):
        left.npu() @ right.float().npu()


@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "addbmm", "baddbmm"])
def test_half_products_into_a_given_tensor(name):
    batch = (2,) if "bmm" in name else ()
    operands = [torch.randn(*batch, 8, 300).half(), torch.randn(*batch, 300, 8).half()]
    if "add" in name:
        operands.insert(0, torch.randn(*batch * (name == "baddbmm"), 8, 8).half())
    product = getattr(torch, name)
    expected = product(*(operand.float() for operand in operands)).half()
    first, *rest = (operand.npu() for operand in operands)
    for out in (first.new_empty(0), first.new_empty(expected.shape).mT):
        assert product(first, *rest, out=out) is out
        same(out, expected)
    with pytest.raises(RuntimeError, match=r"(?i)type"):
        product(first, *rest, out=torch.empty(0, device="npu"))
    if "add" in name:
        assert getattr(first, f"{name}_")(*rest) is first
        same(first, expected)


def test_half_convolutions_accumulate_in_float32():
    operands = [torch.randn(shape).half() for shape in ((1, 32, 4, 5, 5), (3, 32, 3, 3, 3), (3,))]
    expected = F.conv3d(*(operand.float() for operand in operands), padding=1).half()
    same(F.conv3d(*(operand.npu() for operand in operands), padding=1), expected)


@pytest.mark.parametrize(
    ("old", "new", "completed"),
    [
        ("", "", True),
        ("virtual bool isBuilt(", "virtual void added();\nvirtual bool isBuilt(", False),
        ("virtual bool isBuilt(", "bool isBuilt(", False),
        ("virtual void resizePrivateUse1Bytes(", "void resizePrivateUse1Bytes(", False),
        ("virtual Generator getNewGenerator(", "virtual Generator* getNewGenerator(", False),
        ("virtual ~AcceleratorHooksInterface", "~AcceleratorHooksInterface", False),
        ("virtual ", "", False),
    ],
)
def test_hooks_that_differ_from_their_headers_are_left_alone(monkeypatch, tmp_path, old, new, completed):
    edited = [tmp_path / header.name for header in native_hooks._HEADERS]
    for header, copied in zip(native_hooks._HEADERS, edited, strict=True):
        copied.write_text(header.read_text().replace(old, new))
    monkeypatch.setattr(native_hooks, "_HEADERS", edited)
    assert native_hooks.complete() is completed
    assert torch.ones(1, pin_memory=True).is_pinned()


def test_pinned_memory():
    for pinned in (
        torch.ones(3).pin_memory(),
        torch.ones(3, pin_memory=True),
        torch.tensor([1.0, 1, 1], pin_memory=True),
        torch.empty_like(torch.ones(3), pin_memory=True).fill_(1),
        next(iter(DataLoader(torch.ones(3), batch_size=3, pin_memory=True))),
    ):
        assert pinned.is_cpu and pinned.is_pinned() and pinned[1:].is_pinned()
        assert pinned.pin_memory() is pinned and not pinned.clone().is_pinned()
        same(pinned.to("npu", non_blocking=True), torch.ones(3))
    assert not torch.ones(3, device="npu").is_pinned()
    with pytest.raises(RuntimeError, match="cannot pin"):
        torch.ones(3, device="npu").pin_memory()


def test_inference_mode_and_threads():
    results = {}

    def work(number):
        with torch.inference_mode():
            total = torch.zeros(2, device="npu")
            for _ in range(50):
                total[0] += number
            results[number] = total.is_inference() and total.tolist()

    threads = [threading.Thread(target=work, args=(number,)) for number in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {1: [50, 0], 2: [100, 0], 3: [150, 0]}


def test_a_tensor_stays_normal_after_use_in_inference_mode():
    weight = torch.ones(2, device="npu")
    with torch.inference_mode():
        weight.view(torch.int32).sum()
        weight.sum()
    weight.add_(1).requires_grad_().square().sum().backward()
    same(weight.grad, torch.full((2,), 4.0))


def test_a_custom_op_needs_only_a_cpu_kernel():
    library = torch.library.Library("sim_custom", "FRAGMENT")
    library.define("twice(Tensor x) -> Tensor")
    library.define("unserved(Tensor x) -> Tensor")
    library.impl("twice", lambda x: torch.from_numpy(x.numpy() * 2), "CPU")
    same(torch.ops.sim_custom.twice(torch.ones(2).npu()), torch.full((2,), 2.0))
    with pytest.raises(NotSimulatedError, match="sim_custom::unserved is not simulated"):
        torch.ops.sim_custom.unserved(torch.ones(2).npu())


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.ones(1, device="npu:1"),
        lambda: torch.ones(1).to("npu:1"),
        lambda: torch.ones(1).npu().to("npu:1"),
        lambda: torch.npu.set_device(1),
        lambda: torch.eye(2).to_sparse().to("npu"),
        lambda: torch.eye(2).npu().to_sparse(),
    ],
)
def test_what_is_not_simulated_says_so(call):
    with pytest.raises(NotSimulatedError, match="not simulated"):
        call()


def test_the_accelerator_interface():
    assert torch.accelerator.current_accelerator().type == "npu" and torch.accelerator.device_count() == 1
    kept = torch.ones(256, device="npu")
    torch.accelerator.synchronize()
    torch.accelerator.empty_cache()
    assert torch.accelerator.memory_allocated() == torch.npu.memory_allocated() >= kept.nbytes


def test_products_of_halves_can_give_float32():
    x = torch.tensor([[257.0, 1.0]], dtype=torch.float16, device="npu")
    assert torch.mm(x, x.t(), out_dtype=torch.float32).tolist() == [[66050]]
    assert torch.addmm(x[:, 1:], x, x.t(), out_dtype=torch.float32, beta=2).tolist() == [[66052]]
    with pytest.raises(RuntimeError, match="out_dtype must be"):
        torch.mm(x, x.t(), out_dtype=torch.bfloat16)
