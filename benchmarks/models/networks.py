"""Architectures with random weights. They are seeded, so every process builds the same ones."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .catalog import Exported, Model


class Wrapper(nn.Module):  # type: ignore[misc]
    """A network as a function of plain tensors, which is what an exporter takes."""

    def __init__(self, network: Any, forward: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.function = network, forward

    def forward(self, *inputs: Any) -> Any:
        return self.function(self.network, *inputs)


def timm_model(name: str) -> Any:
    import timm

    return timm.create_model(name, exportable=True)


def torchvision_model(name: str) -> Any:
    import torchvision

    return torchvision.models.get_model(name)


def segmentation(name: str) -> Any:
    import torchvision

    network = torchvision.models.get_model(name, weights_backbone=None)
    return Wrapper(network, lambda net, x: net(x)["out"])


def unless_bare(make_mask: Callable[..., Any]) -> Callable[..., Any]:
    """Other models of this process share the function, and keep their masks."""

    def mask(config: Any, *arguments: Any, **options: Any) -> Any:
        is_bare = getattr(config, "needs_no_mask", False)
        return None if is_bare else make_mask(config, *arguments, **options)

    return mask


def transformer(kind: str, **sizes: Any) -> Any:
    """From its one input to its last hidden state. Of an encoder and a decoder, the first."""
    import transformers
    from transformers.integrations import sdpa_attention

    # The exporter wants shared heads repeated, and PyTorch is faster without that.
    vars(sdpa_attention)["use_gqa_in_sdpa"] = lambda *_, **__: not torch.onnx.is_in_onnx_export()
    config = transformers.AutoConfig.for_model(kind, **sizes)
    config.use_cache, config.needs_no_mask = False, True
    network = transformers.AutoModel.from_config(config)
    if config.is_encoder_decoder:
        network = network.get_encoder()
    # While a model is traced, `transformers` spells out masks that PyTorch's attention does not
    # need. They would keep that peer from its fastest kernels.
    if config._attn_implementation == "sdpa":
        modeling = vars(sys.modules[type(network).__module__])
        for name in {"create_bidirectional_mask", "create_causal_mask"} & modeling.keys():
            modeling[name] = unless_bare(modeling[name])
    return Wrapper(network, lambda net, x: net(x).last_hidden_state)


def recurrent(cell: str, features: int, width: int, layers: int, bidirectional: bool) -> Any:
    network = getattr(nn, cell)(
        features, width, layers, batch_first=True, bidirectional=bidirectional
    )
    return Wrapper(network, lambda net, x: net(x)[0])


def normed_convolution(inputs: int, outputs: int) -> Any:
    return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, 1, 1))


def residual(inputs: int, outputs: int) -> Any:
    body = nn.Sequential(normed_convolution(inputs, outputs), normed_convolution(outputs, outputs))
    skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
    return Wrapper(nn.ModuleList([body, skip]), lambda parts, x: parts[0](x) + parts[1](x))


def spatial_attention(width: int) -> Any:
    def attend(parts: Any, x: Any) -> Any:
        norm, project, merge = parts
        features = project(norm(x).flatten(2).transpose(1, 2))
        heads = features.unflatten(2, (-1, 32)).transpose(1, 2).chunk(3, 1)
        mixed = nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return x + merge(mixed).transpose(1, 2).reshape(x.shape)

    parts = [nn.GroupNorm(32, width), nn.Linear(width, 3 * width), nn.Linear(width, width)]
    return Wrapper(nn.ModuleList(parts), attend)


def doubled(inputs: int, outputs: int) -> Any:
    return nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(inputs, outputs, 3, 1, 1))


def image_decoder(width: int) -> Any:
    """As in latent diffusion: from 4 channels to an image with 8 times their height."""
    layers = [nn.Conv2d(4, 4 * width, 3, 1, 1), spatial_attention(4 * width)]
    for wide, narrow in ((4, 4), (4, 2), (2, 1)):
        layers += [residual(wide * width, narrow * width), doubled(narrow * width, narrow * width)]
    return nn.Sequential(*layers, residual(width, width), normed_convolution(width, 3))


def unet(width: int) -> Any:
    """A denoiser of three levels, with attention on the lower two."""

    def level(width: int, below: int) -> Any:
        attention = [spatial_attention(width)] if below < 2 else []
        down = nn.Sequential(residual(width, width), *attention)
        if not below:
            return nn.Sequential(down, residual(width, width))
        halved = nn.Conv2d(width, 2 * width, 3, 2, 1)
        inner = nn.Sequential(halved, level(2 * width, below - 1), doubled(2 * width, width))

        def across(parts: Any, x: Any) -> Any:
            x = parts[0](x)
            return parts[2](torch.cat([x, parts[1](x)], 1))

        return Wrapper(nn.ModuleList([down, inner, residual(2 * width, width)]), across)

    return nn.Sequential(
        nn.Conv2d(4, width, 3, 1, 1), level(width, 2), normed_convolution(width, 4)
    )


def like_trained(network: Any, model: Model) -> None:
    """Biases start at zero and scales at one or zero, which would hide a kernel that drops them."""
    for parameter in network.parameters():
        if parameter.dim() == 1 or not parameter.any():
            parameter.add_(torch.randn_like(parameter), alpha=0.1 if parameter.dim() == 1 else 0.02)
    norms = [
        each for each in network.modules() if isinstance(each, nn.BatchNorm2d | nn.BatchNorm1d)
    ]
    for norm in norms:
        # Without momentum, one pass sets the statistics, and values neither vanish nor explode.
        norm.momentum, norm.training = None, True
        if norm.affine:
            norm.weight.uniform_(0.5, 1.0)
            # With half of its units off, a deep random network amplifies rounding errors far more
            # than a trained one. A positive shift keeps most of them on.
            norm.bias.uniform_(0.5, 1.5)
    if norms:
        network(torch.randn(4, *model.shapes[0][1:]))
    for norm in norms:
        norm.training = False
        # The means of random images hardly differ, and a norm after a pooling would magnify that.
        norm.running_var += 0.1 * norm.running_mean.square().mean()


def build(model: Model) -> Any:
    assert isinstance(model.source, Exported)
    file, function = model.source.builder.split(".")
    builder = getattr(importlib.import_module(f"{__package__}.{file}"), function)
    torch.manual_seed(0)
    with torch.no_grad():
        network = builder(**model.source.arguments).eval()
        if file == "networks":
            like_trained(network, model)
    return network
