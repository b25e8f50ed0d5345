"""Each architecture of turnout.llm, from both kinds of file."""

import json

import gguf
import numpy as np
import pytest
import tiny_models as tiny

import turnout as tn
from benchmarks.language.conversion import write_gguf
from turnout import llm
from turnout.llm._model import read

TOKENS = np.random.default_rng(0).integers(tiny.VOCABULARY, size=40).tolist()


def logits(path, device="cpu"):
    return llm.load(path, device, context=64, precision="accurate").logits(TOKENS)


def as_gguf(folder, settings=(), tensors=()):
    """With further or other keys, and further tensors."""
    path = folder / "model.gguf"
    write_gguf(folder, path)
    about, weights = tn.load_metadata(path) | dict(settings), tn.load_weights(path)
    writer = gguf.GGUFWriter(path, about.pop("general.architecture"))
    for key, value in about.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, weight in (weights | dict(tensors)).items():
        writer.add_tensor(name, np.asarray(weight, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_logits_match_numpy(tmp_path, name):
    expected = tiny.logits_of(tiny.write(tmp_path, name), TOKENS)
    for path in (tmp_path, as_gguf(tmp_path)):
        np.testing.assert_allclose(logits(path), expected, atol=3e-4)


ORIGINAL = {"factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4} | ORIGINAL


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *[(name, {}) for name in tiny.CONFIGS],
        ("llama", {"rope_scaling": LLAMA3}),
        ("qwen2", {"rope_scaling": {"rope_type": "yarn"} | ORIGINAL}),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 1}),
        ("qwen3_moe", {"norm_topk_prob": False}),
        ("gemma3", {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
        ("gemma3", {"query_pre_attn_scalar": 9, "final_logit_softcapping": 3.0}),
    ],
)
def test_logits_match_transformers(tmp_path, name, changes):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    folder = tiny.write(tmp_path / "older", name, **changes)
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = peer(torch.tensor([TOKENS])).logits[0].detach().numpy()
    peer.save_pretrained(tmp_path / "newer")  # it has other keys for the same settings
    for path in (folder, tmp_path / "newer"):
        np.testing.assert_allclose(logits(path), expected, atol=3e-4)


def test_the_text_model_inside_one_that_sees(tmp_path):
    expected = tiny.logits_of(tiny.write(tmp_path, "gemma3"), TOKENS)
    config, file = tmp_path / "config.json", tmp_path / "model.safetensors"
    config.write_text(
        json.dumps({"model_type": "gemma3", "text_config": json.loads(config.read_text())})
    )
    weights = {f"language_model.{name}": each for name, each in tn.load_weights(file).items()}
    tn.save_weights(file, weights | {"vision_tower.patches.weight": np.ones(3)})
    np.testing.assert_allclose(logits(tmp_path), expected, atol=3e-4)


# In a context of 64, pair i turns 10.186 / 100^(i/16) times. YaRN blends from the first pair to the
# tenth, and Llama 3 between 4 turns and 1.
TURNS = 10.185916 / 100 ** (np.arange(16) / 16)
YARN = 1 / (1 - 0.75 * np.minimum(np.arange(16) / 9, 1)), 1.138629
SLOWED = 1 / (1 - 0.75 * np.clip((4 - TURNS) / 3, 0, 1)), 1


@pytest.mark.parametrize(
    ("rope", "settings", "scaling"),
    [
        ({"type": "linear", "factor": 4.0}, {"scaling.factor": 4.0}, (4, 1)),
        ({"rope_type": "linear", "factor": 2.0}, {"scale_linear": 2.0}, (2, 1)),
        (
            {"rope_type": "yarn"} | ORIGINAL,
            {"scaling.type": "yarn", "scaling.factor": 4.0, "scaling.original_context_length": 64},
            YARN,
        ),
        (LLAMA3, {}, SLOWED),
    ],
    ids=["linear", "older_linear", "yarn", "llama3"],
)
def test_scaled_rotary_embeddings(tmp_path, rope, settings, scaling):
    expected = tiny.logits_of(tiny.write(tmp_path, rope_scaling=rope), TOKENS, *scaling)
    settings = {f"llama.rope.{key}": value for key, value in settings.items()}
    file = as_gguf(tmp_path, settings, {} if settings else {"rope_freqs.weight": scaling[0]})
    for path in (tmp_path, file):
        np.testing.assert_allclose(logits(path), expected, atol=3e-4)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"model_type": "mamba"}, "'mamba' is not supported; these are: llama"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        ({"rope_scaling": {"type": "yarn", "mscale": 2.0} | ORIGINAL}, "mscale"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"hidden_act": "relu2"}, "relu2"),
        ({"layer_types": ["linear_attention"] * 2}, "linear_attention"),
        ({"num_hidden_layers": 3}, r"blk\.2\.attn_k\.weight is missing"),
        ({"num_hidden_layers": 1}, r"blk\.1\..* belongs to nothing"),
    ],
)
def test_a_folder_is_refused_by_name(tmp_path, changes, name):
    config = tiny.write(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(ValueError, match=name):
        logits(tmp_path)


@pytest.mark.parametrize(
    ("settings", "tensors", "name"),
    [
        ({"general.architecture": "rwkv7"}, {}, "rwkv7"),
        ({"llama.rope.scaling.type": "longrope"}, {}, "longrope"),
        ({"llama.rope.scaling.yarn_log_multiplier": 0.1}, {}, "log_multiplier"),
        ({"llama.rope.dimension_count": 8}, {}, "dimension_count"),
        ({"llama.attention.causal": False}, {}, "causal"),
        ({}, {"rope_factors_long.weight": np.ones(16)}, "rope_factors_long"),
    ],
)
def test_a_gguf_file_is_refused_by_name(tmp_path, settings, tensors, name):
    with pytest.raises(ValueError, match=name):
        logits(as_gguf(tiny.write(tmp_path), settings, tensors))


def test_a_wrong_path_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    for path in ("model.gguf", "absent/model.gguf", "models/absent", "a/b/c"):
        with pytest.raises(FileNotFoundError, match=f"there is no file or folder {path}"):
            llm.load(path)
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        llm.load("models")


def test_a_kept_plan_serves_until_the_model_or_an_option_changes(tmp_path):
    folder, plans = tiny.write(tmp_path / "model"), tmp_path / "plans"

    def kept(**options):
        llm.load(folder, "cpu", **{"context": 64, "precision": "accurate"} | options, plans=plans)
        return {path: path.stat().st_mtime_ns for path in plans.iterdir()}

    first = kept()
    assert len(first) == 1
    assert kept() == first
    assert len(kept(context=63)) == 2
    tiny.write(folder)
    assert len(kept()) == 3


def test_byte_pairs_from_a_gguf_file(tmp_path):
    ours, theirs = read(as_gguf(tiny.write(tmp_path))).text.tokenizer, tiny.tokenizer()
    text = f"<|im_start|>{tiny.TEXT}<|im_end|>x"
    assert ours.encode(text).ids == theirs.encode(text).ids
    assert ours.decode(ours.encode(text).ids) == tiny.TEXT + "x"
    with pytest.raises(ValueError, match="the splitter 'falcon' is not supported"):
        read(as_gguf(tmp_path, {"tokenizer.ggml.pre": "falcon"})).text.tokenizer  # noqa: B018


def test_sentence_pieces_from_a_gguf_file(tmp_path):
    scores = {"bc": -1, "ab": -2, "▁a": -3, "▁abc": -4} | dict.fromkeys("▁abc", -9)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{i:02X}>" for i in range(256)), *scores]
    settings = {
        "model": "llama",
        "tokens": tokens,
        "token_type": [2, 3, 3] + [6] * 256 + [1] * len(scores),
        "scores": [0.0] * 259 + list(map(float, scores.values())),
        "bos_token_id": 1,
    }
    path = as_gguf(tiny.write(tmp_path), {f"tokenizer.ggml.{k}": v for k, v in settings.items()})
    tokenizer = read(path).text.tokenizer
    numbers = tokenizer.encode("abc abé</s>").ids
    pieces = ["<s>", "▁abc", "▁", "ab", "<0xC3>", "<0xA9>", "</s>"]
    assert [tokens[number] for number in numbers] == pieces
    assert tokenizer.decode(numbers) == "abc abé"
