"""Draws architectures that nobody tuned for, with a batch and a size for each."""

import itertools
import json
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..harness import Result
from ..settings import Settings
from .catalog import VOCABULARY, Exported, Model, signal, tokens
from .contests import measure_models

# A name, a function of networks.py, its arguments, and the shape of one sample.
Drawn = tuple[str, str, dict[str, Any], list[int]]

TEXT = (
    "albert bert deberta-v2 distilbert electra mpnet roberta t5 "
    "bloom gemma gpt2 gpt_neox llama olmo opt phi qwen2 qwen3"
).split()
SPEECH = "audio-spectrogram-transformer hubert wav2vec2 wav2vec2-conformer wavlm whisper".split()
SEGMENTATION = ["deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large", "fcn_resnet50"]
# The kinds take turns in this order, so a shorter draw is the start of a longer one.
TURNS = "image text image other image text image speech image image".split()
VARIANTS_TRIED = 6


def images(draw: random.Random, large: bool) -> Iterator[Drawn]:
    """One model from each family of timm. A family is skipped if those tried are too large."""
    import timm
    import torch

    most_parameters, largest_side = (120e6, 384) if large else (32e6, 288)
    families = sorted(timm.list_modules())
    for family in draw.sample(families, len(families)):
        names = [name for name in timm.list_models(module=family) if not name.startswith("test_")]
        for name in draw.sample(names, min(len(names), VARIANTS_TRIED)):
            try:
                with torch.device("meta"):
                    network = timm.create_model(name)
            except RuntimeError:  # a few read a tensor while they are built
                network = timm.create_model(name)
            config = network.pretrained_cfg
            channels, height, width = config["input_size"]
            parameters = sum(parameter.numel() for parameter in network.parameters())
            if parameters <= most_parameters and max(height, width) <= largest_side:
                if not (config.get("fixed_input_size") or config.get("min_input_size")):
                    height = width = height + draw.choice([-64, -32, 0, 0, 32])
                yield name, "timm_model", {"name": name}, [channels, height, width]
                break


def transformer_sizes(kind: str, draw: random.Random, large: bool) -> dict[str, Any]:
    width = draw.choice([512, 768, 1024] if large else [256, 384, 512])
    heads, inner = width // 64, draw.choice([3, 4]) * width
    sizes = {
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_hidden_layers": draw.choice([6, 8, 12] if large else [3, 4, 6]),
    }
    inner_names = {
        "distilbert": "hidden_dim",
        "gpt2": "n_inner",
        "opt": "ffn_dim",
        "t5": "d_ff",
        "whisper": "encoder_ffn_dim",
    }
    sizes[inner_names.get(kind, "intermediate_size")] = inner
    if kind in ("gemma", "llama", "qwen2", "qwen3"):
        sizes |= {"num_key_value_heads": heads // 2, "head_dim": 64}
    if kind == "whisper":
        sizes |= {"decoder_attention_heads": heads, "decoder_layers": 1}
    return {"kind": kind, **sizes}


def text(draw: random.Random, large: bool) -> Iterator[Drawn]:
    for kind in draw.sample(TEXT, len(TEXT)):
        length = draw.choice([77, 128, 384, 500, 2048] if large else [33, 77, 128, 200, 384])
        sizes = transformer_sizes(kind, draw, large)
        sizes |= {"vocab_size": VOCABULARY, "max_position_embeddings": length + 8}
        yield kind, "transformer", sizes, [length]


def speech(draw: random.Random, large: bool) -> Iterator[Drawn]:
    for kind in draw.sample(SPEECH, len(SPEECH)):
        sizes = transformer_sizes(kind, draw, large)
        seconds = draw.choice([5, 10, 30] if large else [1, 2, 3])
        shape = [16000 * seconds]
        if kind == "whisper":
            sizes["max_source_positions"], shape = 50 * seconds, [80, 100 * seconds]
        elif kind == "audio-spectrogram-transformer":
            sizes["max_length"], shape = 100 * seconds, [100 * seconds, 128]
        yield kind, "transformer", sizes, shape


def others(draw: random.Random, large: bool) -> Iterator[Drawn]:
    """Shapes that timm and transformers lack."""
    width, scale = (128, 2) if large else (draw.choice([32, 64]), 1)
    latent, side = scale * draw.choice([24, 32]), scale * draw.choice([160, 200, 256])
    segmenter, cell = draw.choice(SEGMENTATION), draw.choice(["LSTM", "GRU"])
    recurrent = {
        "cell": cell,
        "features": 80,
        "width": scale * draw.choice([128, 256, 320]),
        "layers": draw.choice([1, 2, 3]),
        "bidirectional": draw.random() < 0.5,
    }
    kinds: list[Drawn] = [
        ("unet", "unet", {"width": width}, [4, latent, latent]),
        ("image-decoder", "image_decoder", {"width": width}, [4, latent, latent]),
        (segmenter, "segmentation", {"name": segmenter}, [3, side, side]),
        (cell.lower(), "recurrent", recurrent, [draw.choice([50, 100, 300]), 80]),
    ]
    yield from draw.sample(kinds, len(kinds))


def draw_models(seed: int, large: bool) -> Iterator[Drawn]:
    """Each shape gains its batch. It ends when every kind has run out."""
    kinds = {"image": images, "text": text, "speech": speech, "other": others}
    sources = {name: kind(random.Random(f"{name} {seed}"), large) for name, kind in kinds.items()}
    batches = random.Random(seed)
    for turn in itertools.cycle(TURNS):
        drawn = next(itertools.chain(sources[turn], *sources.values()), None)
        if drawn is None:
            return
        name, builder, arguments, shape = drawn
        on_gpu = [1, 8, 32, 64] if builder == "timm_model" else [1, 2, 4, 8]
        batch = batches.choice(on_gpu if large else [1, 1, 1, 2])
        yield name, builder, arguments, [batch, *shape]


def as_model(name: str, builder: str, arguments: dict[str, Any], shape: list[int]) -> Model:
    inputs = tokens if "vocab_size" in arguments else signal
    source = Exported(f"networks.{builder}", arguments)
    return Model(f"{name}-{'x'.join(map(str, shape))}", source, inputs, (tuple(shape),))


def survey(settings: Settings) -> Iterator[Result]:
    """A GPU gets larger models and batches. The draw is kept with its models."""
    large = any(settings.hardware(device) != "cpu" for device in settings.devices)
    folder = settings.work_directory / f"survey-{settings.seed}{'-large' * large}"
    listing = folder / "draw.json"
    drawn = json.loads(listing.read_text()) if listing.exists() else []
    if len(drawn) < settings.count:
        drawn = list(itertools.islice(draw_models(settings.seed, large), settings.count))
        folder.mkdir(parents=True, exist_ok=True)
        listing.write_text(json.dumps(drawn))
    models = [as_model(*each) for each in drawn[: settings.count]]
    return measure_models(models, replace(settings, work_directory=folder))
