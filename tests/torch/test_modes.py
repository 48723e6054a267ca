"""Under every tracer and transform of torch, and for every kind of tensor: right, or an error."""

import io
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from ctcaudit.torch import CTCLoss, CtcWarning, counts, ctc_loss
from ctcaudit.torch.custom_op import ctc_loss_operator
from tests.torch.cases import assert_close, expected_values, small_batch

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*:DeprecationWarning"
)

_, *LABELS = small_batch()


def ours(logits, reduction="mean"):
    return ctc_loss(logits, *LABELS, reduction=reduction, from_logits=True)


def theirs(logits, reduction="mean"):
    return F.ctc_loss(logits.log_softmax(2), *map(torch.as_tensor, LABELS), reduction=reduction)


def saved_and_loaded(module):
    torch.jit.save(module, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


CRITERION = CTCLoss(from_logits=True)
TRACERS = {
    "jit.trace": lambda given: saved_and_loaded(torch.jit.trace(CRITERION, given)),
    "make_fx": lambda given: make_fx(CRITERION)(*given),
    "make_fx, symbolic": lambda given: make_fx(CRITERION, tracing_mode="symbolic")(*given),
    "export": lambda given: torch.export.export(CRITERION, given).module(),
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("traced_with_grad", [False, True])
def test_a_trace_follows_new_scores_labels_and_lengths(tracer, traced_with_grad):
    logits, *labels = map(torch.as_tensor, small_batch())
    example = torch.zeros_like(logits, requires_grad=traced_with_grad)
    traced = TRACERS[tracer]((example, *(each.flip(0) for each in labels)))
    loss = traced(logits, *labels)
    (gradient,) = torch.autograd.grad(loss, logits, create_graph=True)
    assert_close(loss, gradient, expected_values(logits, *labels))
    with pytest.raises(RuntimeError, match="second derivative"):
        gradient.square().sum().backward()
    with pytest.raises(RuntimeError, match=r"forward AD|functorch"):  # torch 2.4 refuses it first
        torch.func.jvp(lambda x: traced(x, *labels), (logits.detach(),), (logits.detach(),))


def test_jit_trace_follows_lengths_that_come_from_a_shape():
    def loss(x):
        return ctc_loss(x, LABELS[0], [x.size(0)] * 3, LABELS[2], from_logits=True)

    logits = small_batch()[0]
    torch.testing.assert_close(torch.jit.trace(loss, logits.detach()[:6])(logits), loss(logits))


def test_a_traced_backward_pass():
    def gradient(x):
        return torch.autograd.grad(ours(x), x)[0]

    logits = small_batch()[0]
    for function in gradient, torch.func.grad(lambda x: ours(x)):
        traced = make_fx(function)(torch.zeros_like(logits, requires_grad=True))
        torch.testing.assert_close(traced(logits), torch.func.grad(theirs)(logits))


NO_FORWARD_AD = "Trying to use forward AD with .* that does not support it"


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_tangent_that_arrives_in_backward_is_right_or_refused(create_graph):
    logits = small_batch()[0].detach().requires_grad_()
    [expected] = torch.autograd.grad(ours(logits), logits)
    loss = ours(logits)
    with forward_ad.dual_level():
        upstream = forward_ad.make_dual(torch.ones_like(loss), torch.full_like(loss, 3))
        if create_graph:
            with pytest.raises(NotImplementedError, match=NO_FORWARD_AD):
                torch.autograd.grad(loss, logits, upstream, create_graph=True)
        else:
            [gradient] = torch.autograd.grad(loss, logits, upstream)
            torch.testing.assert_close(forward_ad.unpack_dual(gradient).tangent, 3 * expected)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_forward_mode_raises_as_in_torch(requires_grad):
    logits = small_batch()[0].detach().requires_grad_(requires_grad)
    with pytest.raises(NotImplementedError, match=NO_FORWARD_AD), forward_ad.dual_level():
        ours(forward_ad.make_dual(logits, torch.ones_like(logits)))
    for transform in torch.func.jacfwd, torch.func.hessian:
        with pytest.raises(NotImplementedError):
            transform(ours)(logits)


TRANSFORMS = {
    "grad": torch.func.grad,
    "vjp": lambda loss: (
        lambda x: torch.func.vjp(lambda y: loss(y, "none"), x)[1](x.detach()[0, :, 0])
    ),
    "jacrev": lambda loss: torch.func.jacrev(lambda x: loss(x, "none")),
    "vmap": lambda loss: lambda x: torch.vmap(loss)(torch.stack([x, 2 * x])),
    "vmap of grad": lambda loss: lambda x: torch.vmap(torch.func.grad(loss))(torch.stack([x, -x])),
    "grad of vmap": lambda loss: torch.func.grad(
        lambda x: torch.vmap(loss)(torch.stack([x, -x])).sum()
    ),
    "batched gradients": lambda loss: (
        lambda x: torch.autograd.grad(
            loss(x, "none"), x, x.detach()[:4, :, 0], is_grads_batched=True
        )
    ),
    "vmap of backward": lambda loss: (
        lambda x: (lambda y: torch.vmap(lambda v: torch.autograd.grad(y, x, v))(x.detach()[0, 0]))(
            loss(x)
        )
    ),
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(device, name):
    found = TRANSFORMS[name](ours)(small_batch(device=device)[0])
    expected = TRANSFORMS[name](theirs)(small_batch(torch.float64)[0])
    torch.testing.assert_close(
        found, expected, rtol=1e-5, atol=2e-5, check_dtype=False, check_device=False
    )


def test_the_drop_in_works_inside_a_transform():
    def loss(x):
        return ctc_loss(x, LABELS[0], (3, 5, 7), LABELS[2], from_logits=True, ids=["a", "b", "c"])

    with pytest.warns(CtcWarning, match="'a'.*too-few-frames"):
        torch.func.grad(loss)(small_batch()[0])
    assert (counts().samples, counts().infinite) == (3, 1)


def test_a_subclass_with_its_own_functions():
    class Tagged(torch.Tensor):
        pass

    logits = small_batch()[0]
    loss = ours(logits.as_subclass(Tagged))
    loss.backward()
    assert type(loss) is Tagged
    assert_close(loss.as_subclass(torch.Tensor), logits.grad, expected_values(logits, *LABELS))


def test_a_subclass_that_wraps_other_tensors():
    first = small_batch()[0].detach()
    pair = TwoTensor(first, 2 * first).requires_grad_()
    loss = ours(pair)
    loss.backward()
    assert_close(loss.a, pair.grad.a, expected_values(first, *LABELS))
    assert_close(loss.b, pair.grad.b, expected_values(2 * first, *LABELS))


@pytest.mark.parametrize(("reduction", "shape"), [("mean", ()), ("none", (3,))])
def test_meta_tensors(reduction, shape):
    logits, targets, *sizes = small_batch(torch.bfloat16, "meta")
    loss = ctc_loss(logits, targets.to("meta"), *sizes, reduction=reduction)
    loss.sum().backward()
    assert (loss.shape, loss.dtype, loss.is_meta) == (shape, torch.float32, True)
    assert (logits.grad.shape, counts().samples) == (logits.shape, 0)


def test_a_default_device_and_inference_mode():
    logits = small_batch()[0]
    expected = theirs(logits)
    with torch.device("meta"):
        torch.testing.assert_close(ours(logits), expected)
    with torch.inference_mode():
        torch.testing.assert_close(ours(logits + 0), expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_counts_and_warns_once(device, reentrant):
    logits, targets, _, lengths = small_batch(device=device)
    labels = targets, (3, 5, 7), lengths

    def step(x):
        return ctc_loss(x.log_softmax(2), *labels, zero_infinity=True)

    with warnings.catch_warnings(record=True, action="always") as caught:
        loss = checkpoint(step, logits, use_reentrant=reentrant)
        loss.backward()
        assert (counts().samples, counts().hidden) == (3, 1)
    assert [each.category for each in caught].count(CtcWarning) == 1
    assert_close(loss, logits.grad, expected_values(logits, *labels, zero_infinity=True))


def test_the_operator_is_well_formed_and_stays_out_of_cuda_graphs():
    given = *map(torch.as_tensor, small_batch()), None, None
    torch.library.opcheck(
        ctc_loss_operator,
        (*given, 0, "none", False, True, True, "warn", None, True),
        test_utils=["test_schema", "test_autograd_registration", "test_faketensor"],
    )
    if not hasattr(torch.Tag, "cudagraph_unsafe"):
        pytest.skip("this version of torch has no such tag")
    assert torch.Tag.cudagraph_unsafe in torch.ops.ctcaudit.ctc_loss.default.tags
