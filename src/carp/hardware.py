"""Pick the device and the arithmetic that this machine is fast at."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from carp.errors import CarpError

BLOCK = 64
"""Channels that one rotation mixes before they are rounded to 8 bits."""
ROWS = 256
"""Tokens in one multiplication: few enough to stay in the processor's cache."""


@functools.cache
def device() -> torch.device:
    """CUDA, then MPS, then the CPU. CARP_DEVICE overrides the choice."""
    found = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    # cuDNN's attention makes a plan for each new shape, and nearly every batch of texts has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device(os.environ.get("CARP_DEVICE", found))


@functools.cache
def float_type() -> torch.dtype:
    """bf16 where the processor computes in it, and fp32 where it would only be emulated."""
    if device().type == "cpu":
        native = torch.cpu._is_avx512_bf16_supported()
    else:
        native = device().type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native and _asked_precision() != "fp32" else torch.float32


def has_int8() -> bool:
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device().type == "cpu" and x86 and torch.backends.mkldnn.is_available() and not _asked_precision()


def release_memory() -> None:
    """Hand freed memory back to the system. glibc would keep gigabytes of it after training or loading."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _asked_precision() -> str:
    if (asked := os.environ.get("CARP_PRECISION", "")) not in ("", "fp32", "bf16"):
        raise CarpError(f"CARP_PRECISION is {asked!r}. Set it to fp32 or bf16, or unset it.")
    return asked


@functools.cache
def _hadamard(dtype: torch.dtype) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < BLOCK:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    return (matrix / BLOCK**0.5).to(dtype)


def _rotated(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of `x` after the rotation, and the largest magnitude in each."""
    rows = (x.reshape(-1, BLOCK) @ _hadamard(x.dtype)).view(-1, x.shape[-1])
    return rows.float(), rows.abs().amax(1, keepdim=True).float().clamp_(min=1e-12)


def _in_usual_number(rows: Tensor) -> Tensor:
    """oneDNN compiles and keeps a kernel for each number of rows, so only a few numbers are used."""
    spare = -len(rows) % (1 if len(rows) < 16 else 4 if len(rows) < 64 else 16)
    return pad(rows, (0, 0, 0, spare)) if spare else rows


class Int8Linear(nn.Module):
    """A linear layer in 8-bit integers, with one scale for each output and one for each token.

    Transformers have a few huge channels, which would leave no resolution for the others. Rotating both
    weights and inputs spreads them out and leaves the product as it was. A token's scale comes from that
    token alone, so results do not depend on the batch.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, largest = _rotated(linear.weight.detach().to(float_type()))
        # Without VNNI, x86 sums pairs of products in 16 bits, which weights of 7 bits cannot overflow.
        scales = largest / (127 if torch.cpu._is_vnni_supported() else 63)
        self.packed = torch.ops.onednn.qlinear_prepack(weight.div_(scales).round_().char(), None)
        self.scales, self.zeros = scales.flatten(), torch.zeros(len(weight), dtype=torch.long)
        self.bias = None if linear.bias is None else linear.bias.detach().to(float_type(), copy=True)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        parts = [self._multiply(part) for part in _in_usual_number(rows).split(ROWS)]
        return (torch.cat(parts) if len(parts) > 1 else parts[0])[: len(rows)].view(*x.shape[:-1], -1)

    def _multiply(self, x: Tensor) -> Tensor:
        rows, largest = _rotated(x)
        rounded = rows.mul_(127 / largest).add_(128.5).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise(
            rounded, 1 / 127, 128, self.packed, self.scales, self.zeros, None, 1.0, 0, x.dtype, "none", [], ""
        ).mul_(largest.to(x.dtype))
        return y if self.bias is None else y.add_(self.bias)


class PackedLinear(nn.Module):
    """A bf16 layer whose weights are laid out for the CPU once, and not in every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().to(float_type()), ROWS)
        self.bias = None if linear.bias is None else linear.bias.detach().to(float_type(), copy=True)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        y = torch.ops.mkldnn._linear_pointwise(_in_usual_number(rows), self.packed, self.bias, "none", [], "")
        return y[: len(rows)].view(*x.shape[:-1], -1)


Layer = Callable[[nn.Linear], nn.Module] | None


def decoder_layer() -> Layer:
    return Int8Linear if has_int8() else None


def encoder_layer() -> Layer:
    """At an encoder's size, 8 bits gain nothing over bf16, and much over fp32."""
    return PackedLinear if device().type == "cpu" and float_type() == torch.bfloat16 else decoder_layer()


def for_inference(load: Callable[[], nn.Module], faster: Callable[[nn.Module], Layer]) -> nn.Module:
    """A model on this machine's device, with its large layers replaced by the kind that `faster` gives for it.

    `load` maps a checkpoint into memory in its own type. Pages of the file count as used until their mapping
    is dropped, so a large model is converted from several short-lived mappings.
    """
    model = load().eval().requires_grad_(False)
    if kind := faster(model):
        donor, converted = model, 0
        for name, layer in list(model.named_modules()):
            if isinstance(layer, nn.Linear) and layer.in_features % BLOCK == 0 and min(layer.weight.shape) >= 256:
                converted += layer.weight.numel()
                if converted > 1 << 28:
                    donor, converted = load(), 0
                model.set_submodule(name, kind(donor.get_submodule(name)))  # type: ignore[arg-type]
    cast(model, device(), float_type())
    release_memory()
    return model


def cast[Model: nn.Module](model: Model, place: torch.device, dtype: torch.dtype) -> Model:
    """Give a model its own weights of a type. Buffers, such as rotary frequencies, keep their precision."""
    for parameter in model.parameters():
        parameter.data = parameter.data.to(place, dtype, copy=True)
    return model.to(place)
