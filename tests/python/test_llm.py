"""Generating with turnout.llm, on a small random model."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny

import turnout as tn
from turnout import llm
from turnout.llm._batch import Request
from turnout.llm._sampling import Sampling, sample
from turnout.llm._text import Speller

ROOT = Path(__file__).resolve().parents[2]
CONTEXT = 128
PROMPT = [3, 14, 15, 9, 26]
RANDOM = np.random.default_rng(0)
PROMPTS = [RANDOM.integers(2, tiny.VOCABULARY, size).tolist() for size in (1, 30, 7, 33, 12)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("llama"))


def load(folder, device="cpu", **options):
    model = llm.load(folder, device, **{"context": CONTEXT, "precision": "accurate"} | options)
    model.end_tokens = set()
    return model


@pytest.fixture(scope="module")
def model(folder):
    return load(folder)


def tokens_of(stream):
    list(stream)
    return stream.tokens


def test_requests_join_and_leave_a_batch(folder, device):
    model = load(folder, device, batch_size=3)
    first = model.stream(PROMPT, 40)
    next(first)
    others = [model.stream(prompt, 4 + 2 * i) for i, prompt in enumerate(PROMPTS)]
    for i, stream in reversed(list(enumerate(others))):
        assert tokens_of(stream) == tiny.greedy(folder, PROMPTS[i], 4 + 2 * i)
    assert len(first.tokens) > 10  # the others have taken it along
    assert tokens_of(first) == tiny.greedy(folder, PROMPT, 40)
    assert first.finish_reason == "length"


def test_a_prompt_of_several_chunks(folder):
    tokens = RANDOM.integers(tiny.VOCABULARY, size=513).tolist()
    found = load(folder, context=600).logits(tokens)
    np.testing.assert_allclose(found, tiny.logits_of(folder, tokens), atol=3e-4)


@pytest.mark.parametrize(("dtype", "bound"), [("f16", 3e-3), ("bf16", 2e-2), ("i8", 3e-2)])
def test_narrow_caches(folder, dtype, bound):
    model, tokens = load(folder, cache_dtype=dtype), PROMPTS[3]
    expected = tiny.logits_of(folder, tokens)
    assert 0 < np.linalg.norm(model.logits(tokens) - expected) < bound * np.linalg.norm(expected)
    assert (
        model.model.inputs[4].dtype
        == {"f16": tn.float16, "bf16": tn.bfloat16, "i8": tn.int8}[dtype]
    )


def test_later_steps_replay_one_recording_and_move_no_cache(folder, device):
    model = load(folder, device)
    stream = model.stream(PROMPT, 30)
    while len(stream.tokens) < 3:
        next(stream)
    model.model.reset_telemetry()
    compilations = tn.statistics().compilations
    list(stream)
    counts = model.model.telemetry()
    assert counts["runs"] == counts["cache_hits"] > 10
    assert counts["bytes_to_device"] + counts["bytes_to_host"] < counts["runs"] * 128
    assert tn.statistics().compilations == compilations


def test_a_full_cache_fails_that_request_alone(folder, model):
    with pytest.raises(llm.CacheFullError, match="the prompt has 129 tokens") as caught:
        model.generate([PROMPT, [5] * 129, PROMPTS[2]], 6)
    alone = [model.generate([prompt], 6)[0] for prompt in (PROMPT, PROMPTS[2])]
    assert caught.value.texts == [alone[0], "", alone[1]]

    limited, endless = model.stream(PROMPT, 90), model.stream(PROMPTS[2], None)
    with pytest.raises(llm.CacheFullError, match="others hold all but its 32 tokens"):
        list(endless)
    assert endless.tokens == tiny.greedy(folder, PROMPTS[2], 26)
    assert tokens_of(limited) == tiny.greedy(folder, PROMPT, 90)

    endless = model.stream(PROMPT, None)
    with pytest.raises(llm.CacheFullError, match="has reached 129 tokens, and the context is 128"):
        list(endless)


def test_a_stream_that_is_dropped_or_closed_frees_its_pages(model):
    next(model.stream(PROMPT, 120))
    with model.stream(PROMPT, 120) as stream:
        next(stream)
    assert (list(stream), stream.finish_reason) == ([], "closed")
    model.model.reset_telemetry()
    model.generate([PROMPT], 120)
    assert model.model.telemetry()["runs"] == 120


def test_a_later_prompt_finds_its_start_in_the_cache(folder):
    model, start = load(folder), RANDOM.integers(tiny.VOCABULARY, size=60).tolist()

    def found_of(prompt):
        stream = model.stream(prompt, 10)
        model._batch._admit()
        found = stream._request.cached
        assert tokens_of(stream) == tiny.greedy(folder, prompt, 10)
        return found, prompt + stream.tokens

    found, conversation = found_of(start)
    assert found == 0
    assert found_of(conversation + PROMPT)[0] == 64
    assert found_of(conversation[:64])[0] == 32  # its last token must give logits
    assert found_of(start[:40] + PROMPTS[1])[0] == 32
    assert found_of([7, *start[1:]])[0] == 0
    assert found_of([9] * 110)[0] == 0  # it takes all pages
    assert found_of(conversation)[0] == 0


def test_threads_share_one_batch(model):
    def answer(prompt):
        return model.generate([prompt], 20, temperature=0.8, top_k=20, seed=len(prompt))[0]

    with ThreadPoolExecutor(len(PROMPTS)) as threads:
        assert list(threads.map(answer, PROMPTS)) == list(map(answer, PROMPTS))


@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
def test_deterministic_logits_have_the_same_bits_in_any_batch(tmp_path, device, name):
    model = load(tiny.write(tmp_path, name), device, context=1024, deterministic=True)

    def logits(prompts):
        requests = [Request(list(prompt), 6, logits=[]) for prompt in prompts]
        model._batch.waiting.extend(requests)
        model._batch.advance(lambda: all(each.finish_reason for each in requests))
        return [np.concatenate(each.logits).tobytes() for each in requests]

    alone = [logits([prompt])[0] for prompt in PROMPTS]
    assert logits(PROMPTS * 2 + [[7] * 300])[:-1] == alone * 2


@pytest.mark.parametrize(
    ("top_k", "top_p", "kept"), [(0, 1, 6), (4, 1, 4), (0, 0.7, 3), (3, 0.7, 2), (1, 1, 1)]
)
def test_draws_follow_the_softmax_of_what_is_kept(device, top_k, top_p, kept):
    chances, draws = np.array([0.1, 0.35, 0.04, 0.3, 0.06, 0.15]), 4000
    logits = tn.asarray(np.tile(1.5 * np.log(chances, dtype="f"), (draws, 1)), device=device)
    settings = [Sampling(1.5, top_k, top_p, seed % 50) for seed in range(draws)]
    found = (
        np.bincount(sample(logits, settings, np.arange(draws) // 50).numpy(), minlength=6) / draws
    )
    expected = np.where(chances >= np.sort(chances)[-kept], chances, 0)
    np.testing.assert_array_equal(found > 0, expected > 0)
    np.testing.assert_allclose(found, expected / expected.sum(), atol=0.03)


def test_seeds_and_a_greedy_request_among_draws(folder, model):
    def drawn(**options):
        return tuple(tokens_of(model.stream(PROMPT, 12, temperature=2, **options)))

    assert drawn(seed=1) == drawn(seed=1)
    assert len({drawn(seed=1), drawn(seed=2), drawn(), drawn()}) == 4
    greedy = model.stream(PROMPT, 12)
    drawn(top_p=0.5)
    assert greedy.tokens == tiny.greedy(folder, PROMPT, 12)


def test_end_tokens_and_stop_strings(folder):
    model = load(folder)
    whole, tokens = model.generate([PROMPT], 30)[0], tiny.greedy(folder, PROMPT, 30)
    stop = whole[12:15]
    stream = model.stream(PROMPT, 30, stop=["never", stop])
    assert ("".join(stream), stream.finish_reason) == (whole[: whole.index(stop)], "stop")
    model.end_tokens = {tokens[9]}
    assert tokens_of(model.stream(PROMPT, 30)) == tokens[: tokens.index(tokens[9]) + 1]
    assert model.generate("a", 0) == ""


@pytest.mark.parametrize(
    ("stops", "end"), [([], None), (["trains!", "\n\n x"], None), (["機 🚂", "guides"], "機")]
)
def test_pieces_are_whole_characters_and_hold_no_part_of_a_stop_string(stops, end):
    tokenizer = tiny.tokenizer()
    speller, pieces = Speller(tokenizer, [], stops), []
    for token in [*(tokenizer.encode(each).ids for each in tiny.TEXT), [None]]:
        pieces += [speller.add(each) for each in token if not speller.has_stopped]
    assert "".join(pieces) == (tiny.TEXT[: tiny.TEXT.index(end)] if end else tiny.TEXT)
    assert pieces[:3] == ["T", "h", "e"]


def test_chat_follows_the_template_in_a_sandbox(folder):
    model, messages = load(folder), [{"role": "user", "content": "Hi"}]
    prompt = model.tokenizer.encode("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n").ids
    assert tokens_of(model.chat(messages, 8)) == tiny.greedy(folder, prompt, 8)
    for template, message in [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('roles must ' + verb) }}", "roles must alternate"),
        ("{% if %}", "the chat template fails"),
        (None, "no chat template"),
    ]:
        model.chat_template = template
        with pytest.raises(ValueError, match=message):
            model.chat(messages, variables={"verb": "alternate"})


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ("", {}, "the prompt is empty"),
        ("caf\udce9", {}, "not valid Unicode at character 3"),
        ([[300]], {}, "token 300 is not among"),
        ([[-1]], {}, "token -1 is not among"),
        ([1, 2], {}, "text or a list of tokens"),
        ("a", {"temperature": -1}, "temperature"),
        ("a", {"top_p": 0}, "top_p"),
        ("a", {"top_k": -1}, "top_k"),
        ("a", {"seed": 2**32}, "seed"),
        ("a", {"max_tokens": -1}, "max_tokens"),
        ("a", {"stop": [""]}, "stop"),
        ("a", {"temprature": 1}, "no option temprature"),
    ],
)
def test_bad_requests_are_refused(model, prompts, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.generate(prompts, **options)


def test_a_context_beyond_the_memory_is_refused(folder):
    with pytest.raises(ValueError, match="needs 95367 GiB, more than the device has"):
        load(folder, context=10**11)


def test_logits_that_are_not_finite_fail_that_request_alone(tmp_path):
    file = tiny.write(tmp_path) / "model.safetensors"
    expected, weights = tiny.greedy(tmp_path, PROMPT, 5), tn.load_weights(file)
    weights["model.embed_tokens.weight"][2] = np.inf
    tn.save_weights(file, weights)
    model = load(tmp_path)
    with pytest.raises(FloatingPointError, match="not finite"):
        model.generate([[2] * 20])
    assert tokens_of(model.stream(PROMPT, 5)) == expected  # in the page that the other spoiled


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, **options)


def test_the_commands(folder, model):
    exact = ["--device", "cpu", "--precision", "accurate", "--context", CONTEXT]
    chat = [ROOT / "build/turnout-chat", folder, *exact]
    answer = "".join(model.chat([{"role": "user", "content": "Hi"}], 9)) + "\n"
    assert run(*chat, "--max-tokens", 9, "Hi").stdout.decode() == answer
    assert run(*chat, "--max-tokens", 9, input=b"Hi").stdout.decode() == answer
    failed = run(*chat, "~" * 200)
    assert (failed.returncode, failed.stderr[:24]) == (1, b"error: the cache is full")
    example = run(sys.executable, ROOT / "examples/llama.py", folder, "Hi", "--tokens", 9, *exact)
    assert example.stdout.decode() == model.generate("Hi", 9) + "\n"


def test_the_c_program_runs_a_kept_plan(folder, tmp_path):
    load(folder, plans=tmp_path)
    done = run(ROOT / "build/example-generate", *tmp_path.iterdir(), 40, *PROMPT, check=True)
    assert list(map(int, done.stdout.split())) == tiny.greedy(folder, PROMPT, 36)
