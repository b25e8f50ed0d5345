"""examples/llama.py on a small random model, and the sessions that it uses."""

import itertools
import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

import turnout as tn
from benchmarks.language.conversion import write_gguf
from examples import llama

BUILD = Path(__file__).resolve().parents[2] / "build"
WIDTH, HIDDEN, VOCABULARY, LAYERS, CONTEXT = 64, 96, 50, 2, 24
PROMPT = [3, 14, 15, 9, 26]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("llama"), np.random.default_rng(0)
    shapes = {
        "model.embed_tokens": (VOCABULARY, WIDTH),
        "lm_head": (VOCABULARY, WIDTH),
        "model.norm": (WIDTH,),
    }
    own = {
        "self_attn.q_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (32, WIDTH),
        "self_attn.v_proj": (32, WIDTH),
        "self_attn.o_proj": (WIDTH, WIDTH),
        "mlp.gate_proj": (HIDDEN, WIDTH),
        "mlp.up_proj": (HIDDEN, WIDTH),
        "mlp.down_proj": (WIDTH, HIDDEN),
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
    }
    shapes |= {
        f"model.layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in own.items()
    }
    weights = {
        f"{name}.weight": random.normal(0, 0.4, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    tn.save_weights(folder / "model.safetensors", weights)
    config = {
        "model_type": "llama",
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100.0,
        "eos_token_id": 2,
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": CONTEXT,
    }
    (folder / "config.json").write_text(json.dumps(config))
    llama.read(folder).compile(
        folder / "both.plan", CONTEXT, targets=["cpu", "vulkan", "cuda:sm_80"]
    )
    return folder


def logits_after(folder, tokens, slowdowns=1, gain=1):
    """In f64, with no cache."""
    w = {name[:-7]: each.numpy().astype(float) for name, each in llama.read(folder).weights.items()}
    count = len(tokens)
    turns = gain * np.exp(1j * np.arange(count)[:, None] * 100.0 ** (-np.arange(8) / 8) / slowdowns)

    def norm(x, name):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * w[name]

    def rope(x):
        turned = (x[..., :8] + 1j * x[..., 8:]) * turns
        return np.concatenate([turned.real, turned.imag], -1)

    x = w["token_embd"][tokens]
    for block in (f"blk.{i}." for i in range(LAYERS)):
        y = norm(x, block + "attn_norm")
        q, k, v = (
            (y @ w[f"{block}attn_{part}"].T).reshape(count, -1, 16).swapaxes(0, 1) for part in "qkv"
        )
        powers = np.tril(np.exp(rope(q) @ rope(k).repeat(2, 0).swapaxes(1, 2) / 4))
        mixed = powers / powers.sum(-1, keepdims=True) @ v.repeat(2, 0)
        x = x + mixed.swapaxes(0, 1).reshape(count, -1) @ w[block + "attn_output"].T
        gate, up = (
            norm(x, block + "ffn_norm") @ w[f"{block}ffn_{part}"].T for part in ("gate", "up")
        )
        x = x + gate / (1 + np.exp(-gate)) * up @ w[block + "ffn_down"].T
    return norm(x[-1], "output_norm") @ w["output"].T


@pytest.fixture(scope="module")
def expected(folder):
    tokens = list(PROMPT)
    while len(tokens) <= CONTEXT:
        tokens.append(int(np.argmax(logits_after(folder, tokens))))
    return tokens[len(PROMPT) :]


def test_it_decodes_until_the_cache_is_full(folder, expected, device):
    model = tn.load(folder / "both.plan", device)
    tokens, other = llama.generate(model, PROMPT), llama.generate(model, [1, 1])
    assert [
        token for token, _ in zip(itertools.islice(tokens, len(expected)), other, strict=False)
    ] == expected
    with pytest.raises(ValueError, match="the cache is full"):
        next(tokens)


def test_later_steps_replay_one_recording_and_move_no_cache(folder, device):
    model = tn.load(folder / "both.plan", device)
    tokens = llama.generate(model, PROMPT)
    next(tokens), next(tokens)
    model.reset_telemetry()
    compilations = tn.statistics().compilations
    list(itertools.islice(tokens, 10))
    counts = model.telemetry()
    assert counts["runs"] == counts["cache_hits"] == 10
    assert counts["bytes_to_device"] + counts["bytes_to_host"] < 10 * 64
    assert counts["kernels"][f"{device.split(':')[0]}.scatter"]["launches"] == 10 * 2 * LAYERS
    assert tn.statistics().compilations == compilations


def test_gguf_and_the_c_program_give_the_same_tokens(folder, expected):
    write_gguf(folder, folder / "model.gguf")
    llama.read(folder / "model.gguf").compile(folder / "gguf.plan", CONTEXT, device="cpu")
    command = [BUILD / "example-generate", folder / "gguf.plan", *map(str, [CONTEXT, *PROMPT])]
    assert (
        list(map(int, subprocess.run(command, capture_output=True, check=True).stdout.split()))
        == expected
    )


def decoded(source, plan):
    llama.read(source).compile(plan, CONTEXT, device="cpu")
    return list(itertools.islice(llama.generate(tn.load(plan, "cpu"), PROMPT), 12))


def rewritten(folder, path, settings, tensors=()):
    """The model as GGUF, with further keys under `llama.rope` and further tensors."""
    write_gguf(folder, path)
    about, weights = tn.load_metadata(path), tn.load_weights(path)
    writer = gguf.GGUFWriter(path, about.pop("general.architecture"))
    for key, value in (about | {f"llama.rope.{key}": settings[key] for key in settings}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, weight in (weights | dict(tensors)).items():
        writer.add_tensor(name, np.asarray(weight, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def configured(folder, copy, rope):
    config = json.loads((folder / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"rope_scaling": rope}))
    (copy / "model.safetensors").symlink_to(folder / "model.safetensors")
    return copy


# In a context of 64, pair i turns 10.19 / 100^(i/8) times: 10.19, 5.73, 3.22, 1.81, 1.02, ...
# YaRN blends from the first pair to the sixth, and Llama 3 between 4 turns and 1.
ORIGINAL = {"original_max_position_embeddings": 64}
YARN = 1 / np.array([1, 0.85, 0.7, 0.55, 0.4, 0.25, 0.25, 0.25]), 1.138629
LLAMA3 = 1 / np.array([1, 1, 0.805267, 0.452835, 0.254648, 0.25, 0.25, 0.25]), 1


@pytest.mark.parametrize(
    ("rope", "settings", "scaling"),
    [
        ({"type": "linear", "factor": 4.0}, {"scaling.factor": 4.0}, (4, 1)),
        ({"rope_type": "linear", "factor": 2.0}, {"scale_linear": 2.0}, (2, 1)),
        (
            {"rope_type": "yarn", "factor": 4.0, **ORIGINAL},
            {"scaling.type": "yarn", "scaling.factor": 4.0, "scaling.original_context_length": 64},
            YARN,
        ),
        (
            {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1, "high_freq_factor": 4}
            | ORIGINAL,
            {},
            LLAMA3,
        ),
    ],
    ids=["linear", "older_linear", "yarn", "llama3"],
)
def test_scaled_rotary_embeddings(folder, expected, tmp_path, rope, settings, scaling):
    tokens = list(PROMPT)
    for _ in range(12):
        tokens.append(int(np.argmax(logits_after(folder, tokens, *scaling))))
    assert tokens[len(PROMPT) :] != expected[:12]
    tensors = {} if settings else {"rope_freqs.weight": scaling[0]}
    file = rewritten(folder, tmp_path / "model.gguf", settings, tensors)
    for source in (file, configured(folder, tmp_path, rope)):
        assert decoded(source, tmp_path / "scaled.plan") == tokens[len(PROMPT) :]


def test_a_scaling_that_it_cannot_follow_is_refused(folder, tmp_path):
    for settings, name in [
        ({"scaling.type": "longrope"}, "longrope"),
        ({"scaling.yarn_log_multiplier": 0.1}, "yarn_log_multiplier"),
        ({"dimension_count": 8}, "dimension_count"),
    ]:
        with pytest.raises(ValueError, match=name):
            llama.read(rewritten(folder, tmp_path / "model.gguf", settings))
    with pytest.raises(ValueError, match="dynamic"):
        llama.read(configured(folder, tmp_path, {"type": "dynamic", "factor": 2.0}))


def test_sampling_follows_the_softmax(folder):
    model = tn.load(folder / "both.plan", "cpu")
    draws = [next(llama.generate(model, PROMPT, 1.5, seed)) for seed in range(3000)]
    powers = np.exp(logits_after(folder, PROMPT) / 1.5)
    np.testing.assert_allclose(
        np.bincount(draws, minlength=VOCABULARY) / 3000, powers / powers.sum(), atol=0.03
    )


def test_a_session_can_be_forked_and_checks_what_it_gets(folder, expected):
    model, fixed = tn.load(folder / "both.plan"), {"temperature": 0, "seed": 0}
    first = model.session()
    first.run({"tokens": np.array(PROMPT), "position": 0, **fixed})
    step = {"tokens": np.array(expected[:1]), "position": len(PROMPT), **fixed}
    assert int(model.session(first.state()).run(step)["token"]) == expected[1]
    assert int(model.run(step | first.state())["token"]) == expected[1]
    with pytest.raises(tn.Error, match=r"out of range for size 2[45]"):
        first.run(step | {"position": CONTEXT})
    with pytest.raises(tn.Error, match="no input 'cache0'"):
        first.run(step | first.state())
    with pytest.raises(tn.Error, match="'tokens' is not a part of the model's state"):
        model.session({"tokens": np.array([1])})
    with pytest.raises(tn.Error, match=r"'cache0': expected f32\[2, 24, 16\]"):
        model.session({"cache0": np.zeros(3, np.float32)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": {"y": "output"}}, "there is no input 'y'"),
        ({"state": {"x": "outptu"}}, "there is no output 'outptu'.*output"),
        ({"state": {"x": "output"}}, r"is f32\[3\], but the output 'output' is f32\[\]"),
    ],
)
def test_a_wrong_state_is_refused(tmp_path, options, message):
    with pytest.raises(tn.Error, match=message):
        tn.compile(tn.sum, tmp_path / "f.plan", inputs={"x": (tn.float32, (3,))}, **options)
