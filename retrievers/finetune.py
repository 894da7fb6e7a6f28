"""Fine-tune an encoder on a task, so that texts of one class lie together (section 3.3 of the CARP paper)."""

import copy
import math
import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from carp import hardware
from carp.batching import in_halves_if_needed
from carp.progress import track
from carp.retrievers.encoder import Encoder
from carp.retrievers.head import Head, loss_of
from carp.settings import Training


def finetune(
    encoder: Encoder,
    texts: Sequence[str],
    targets: np.ndarray,
    training: Training,
    seed: int,
    independent: bool = False,
) -> tuple[Encoder, Head]:
    """A new encoder and its head. `targets` and `independent` are as for `Head.fit`.

    The head is fitted on frozen vectors first: a random one would spend the first steps wrecking the encoder.
    """
    ids = encoder.tokenize(texts)
    rng = random.Random(seed)
    plan = _plan(ids, training, rng)
    probe = _covering(targets, rng)
    start = Head.fit(
        encoder.embed([texts[at] for at in probe], "Fitting the head"), targets[probe], independent=independent
    )

    device = hardware.device()
    model = hardware.cast(copy.deepcopy(encoder.weights), device, hardware.float_type())
    model.requires_grad_(True).train(training.dropout)
    attention = model.config._attn_implementation
    # A CPU's fused kernel gains nothing from bf16, and plain products do. CUDA's is not trusted with dropout.
    if training.dropout or (device.type == "cpu" and model.dtype == torch.bfloat16):
        model.set_attn_implementation("eager")
    _freeze(model, training.frozen_share)
    weight, bias = (torch.tensor(part, device=device, requires_grad=True) for part in (start.weight, start.bias))
    rate = training.rate_for(model.config.hidden_size)
    # Steps are too small for bf16, so the optimiser moves copies in fp32.
    exact = {parameter: parameter.detach().float() for parameter in model.parameters() if parameter.requires_grad}
    groups: list[dict[str, Any]] = [{"params": [*exact.values()]}, {"params": [weight, bias], "lr": 3e-3}]
    optimiser = torch.optim.AdamW(groups, lr=rate, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    warm_up = max(1.0, 0.06 * len(plan))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda s: min((s + 1) / warm_up, 1 - s / len(plan)))
    truth = torch.tensor(targets, dtype=torch.float32, device=device)

    def learn(size: int, part: list[int]) -> None:
        vectors = encoder.run(model, [ids[at] for at in part])
        (loss_of(vectors @ weight.T + bias, truth[part], independent, smoothing=0.02) * len(part) / size).backward()

    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        for batch in track(plan, "Fine-tuning the encoder"):
            in_halves_if_needed(partial(learn, len(batch)), batch)
            _step(optimiser, exact)
            weight.grad = bias.grad = None
            schedule.step()
    model.set_attn_implementation(attention)
    model = hardware.cast(model, torch.device("cpu"), torch.bfloat16).eval()
    tuned = Encoder(model, copy.deepcopy(encoder.tokenizer), encoder.reading)
    del optimiser, schedule, exact, groups
    hardware.release_memory()
    return tuned, Head(weight.detach().cpu().numpy(), bias.detach().cpu().numpy())


@torch.no_grad()
def _step(optimiser: torch.optim.Optimizer, exact: dict[torch.Tensor, torch.Tensor]) -> None:
    for parameter, twin in exact.items():
        if (gradient := parameter.grad) is not None:
            twin.grad, parameter.grad = gradient.float() if twin.grad is None else twin.grad.copy_(gradient), None
    torch.nn.utils.clip_grad_norm_(exact.values(), 1.0, foreach=True)
    optimiser.step()
    for parameter, twin in exact.items():
        parameter.copy_(twin)


def _plan(ids: Sequence[Sequence[int]], training: Training, rng: random.Random) -> list[list[int]]:
    """The batches of the whole run: texts of like length, in random order, within the token budget.

    A small training set gets more passes, up to ten, to have enough steps to learn anything.
    """
    size = min(training.batch_size, max(8, len(ids) // 16))
    passes = max(training.epochs, min(10, math.ceil(100 * size / len(ids))))
    plan: list[list[int]] = []
    tokens = 0
    for _ in range(passes):
        order = sorted(range(len(ids)), key=lambda at: len(ids[at]) * rng.uniform(0.93, 1.07))
        batches = [order[start : start + size] for start in range(0, len(order), size)]
        for batch in rng.sample(batches, len(batches)):
            plan.append(batch)
            tokens += sum(len(ids[at]) for at in batch)
            if training.token_budget and tokens >= training.token_budget:
                return plan
    return plan


def _covering(targets: np.ndarray, rng: random.Random) -> list[int]:
    """Some rows of every class, and enough at random to show how common each is."""
    order = np.array(rng.sample(range(len(targets)), len(targets)))
    classes = targets[order].argmax(1)
    return sorted({*order[:600], *(at for c in set(classes) for at in order[classes == c][:8])})


def _freeze(model: torch.nn.Module, share: float) -> None:
    """Leave the embeddings and the lowest `share` of the layers as they are, which saves their backward pass."""
    stacks = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    if share and stacks:
        layers = max(stacks, key=len)
        model.requires_grad_(False)
        layers[int(len(layers) * share) :].requires_grad_(True)
