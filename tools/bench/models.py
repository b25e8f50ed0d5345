"""The workloads' PyTorch modules. Weights are seeded, so every process builds the same ones."""

from collections.abc import Callable
from types import ModuleType

import torch

from .errors import BenchError

OUTPUT_NAME = "output"


def drop_mask(modeling: ModuleType) -> None:
    """While a model is traced, `transformers` makes it a mask that hides nothing.

    That would keep PyTorch from its fastest attention, and end up in the ONNX file.
    """
    if not hasattr(modeling, "create_bidirectional_mask"):
        raise BenchError(f"{modeling.__name__} makes its mask in a way that cannot be removed")
    vars(modeling)["create_bidirectional_mask"] = lambda **_: None


class Encoder(torch.nn.Module):  # type: ignore[misc]
    """BERT from token ids to its last hidden state."""

    def __init__(self, **sizes: int) -> None:
        from transformers import BertConfig, BertModel
        from transformers.models.bert import modeling_bert

        super().__init__()
        drop_mask(modeling_bert)
        self.bert = BertModel(BertConfig(**sizes), add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=input_ids).last_hidden_state


class VisionTransformer(torch.nn.Module):  # type: ignore[misc]
    """ViT from an image to its last hidden state. The default sizes are ViT-B/16's."""

    def __init__(self, **sizes: int) -> None:
        from transformers import ViTConfig, ViTModel
        from transformers.models.vit import modeling_vit

        super().__init__()
        drop_mask(modeling_vit)
        self.vit = ViTModel(ViTConfig(**sizes), add_pooling_layer=False)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.vit(pixel_values=image).last_hidden_state


def perturbed(model: torch.nn.Module) -> torch.nn.Module:
    # Biases start at zero and scales at one, which would hide a kernel that drops them.
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def classifier(name: str) -> torch.nn.Module:
    import torchvision

    model = torchvision.models.get_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # Without momentum, one pass sets the statistics, and values neither vanish nor explode.
            layer.momentum = None
            layer.weight.uniform_(0.5, 1.0)
            # With half of its units off, a deep random network amplifies rounding errors far more
            # than a trained one. A positive shift keeps most of them on.
            layer.bias.uniform_(0.0, 1.0)
    model.train()(torch.randn(4, 3, 224, 224))
    return model


def pretrained(name: str) -> torch.nn.Module:
    import timm

    return timm.create_model(name, pretrained=True)


BUILDERS: dict[str, Callable[[], torch.nn.Module]] = {
    "minilm": lambda: perturbed(
        Encoder(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    ),
    "bert": lambda: perturbed(Encoder()),
    "vit": lambda: perturbed(VisionTransformer()),
    "resnet50": lambda: classifier("resnet50"),
    "mobilenetv2": lambda: classifier("mobilenet_v2"),
    "resnet50-pretrained": lambda: pretrained("resnet50.a1_in1k"),
}


def build(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    with torch.no_grad():
        return BUILDERS[name]().eval()
