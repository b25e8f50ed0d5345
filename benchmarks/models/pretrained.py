"""Pretrained networks as functions of plain tensors, which is what an exporter takes."""

from typing import Any

import transformers

from .networks import Wrapper


def _encoder(name: str) -> Any:
    network = transformers.AutoModel.from_pretrained(name)
    return Wrapper(network, lambda net, ids, mask: net(ids, attention_mask=mask).last_hidden_state)


def bert() -> Any:
    return _encoder("google-bert/bert-base-uncased")


def distilbert() -> Any:
    return _encoder("distilbert/distilbert-base-uncased")


def gpt2() -> Any:
    def step(network: Any, ids: Any, mask: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache(config=network.config)
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        positions = (mask.cumsum(1) - 1)[:, past[0].shape[2] :]
        result = network(ids, attention_mask=mask, past_key_values=cache, position_ids=positions)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    name = "openai-community/gpt2"
    return Wrapper(
        transformers.GPT2LMHeadModel.from_pretrained(name, attn_implementation="eager"), step
    )


def t5() -> Any:
    def translate(network: Any, ids: Any, mask: Any, target: Any) -> Any:
        return network(ids, attention_mask=mask, decoder_input_ids=target, use_cache=False).logits

    name = "google-t5/t5-small"
    return Wrapper(
        transformers.T5ForConditionalGeneration.from_pretrained(name, attn_implementation="eager"),
        translate,
    )


def _whisper() -> Any:
    name = "openai/whisper-tiny"
    return transformers.WhisperForConditionalGeneration.from_pretrained(
        name, attn_implementation="eager"
    )


def whisper_encoder() -> Any:
    return Wrapper(_whisper().model.encoder, lambda network, x: network(x).last_hidden_state)


def whisper_decoder() -> Any:
    def decode(network: Any, ids: Any, encoded: Any) -> Any:
        return network(encoder_outputs=(encoded,), decoder_input_ids=ids, use_cache=False).logits

    return Wrapper(_whisper(), decode)


def wav2vec2() -> Any:
    network = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return Wrapper(network, lambda net, x: net(x).logits)


def vit() -> Any:
    network = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return Wrapper(network, lambda net, x: net(x).logits)


def detr() -> Any:
    def detect(network: Any, x: Any) -> Any:
        result = network(x)
        return result.logits, result.pred_boxes

    return Wrapper(
        transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"), detect
    )


def resnet50() -> Any:
    import timm

    return timm.create_model("resnet50.a1_in1k", pretrained=True)
