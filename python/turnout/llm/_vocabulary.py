"""The vocabulary in a GGUF file, as the contents of a tokenizer.json."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnout.llm._architectures import choose

Parts = dict[str, Any]

NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_REST = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA3 = _WORDS + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _REST
_QWEN2 = _WORDS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _REST
_LEAD, _UPPER, _LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
_TEKKEN = (
    f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
    + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + _REST
)

# By tokenizer.ggml.pre: the patterns that cut a text into words, whether a word that is a token is
# taken whole, whether text is first composed (NFC), and whether it begins with a token by default.
SPLITTERS = {
    "gpt-2": ([_GPT2], False, False, False),
    "smollm": ([r"\p{N}", _GPT2], False, False, False),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), ([_LLAMA3], True, False, True)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), ([_QWEN2], False, True, False)),
    "tekken": ([_TEKKEN], True, False, True),
}


def _byte_pairs(about: Mapping[str, Any], numbers: Mapping[str, int]) -> tuple[Parts, bool]:
    patterns, takes_words, composes, begins = choose("the splitter", about.get("pre"), SPLITTERS)
    splits = [
        {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False}
        for each in patterns
    ]
    as_bytes = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": False,
    }
    return {
        "model": {
            "merges": [each.split(" ") for each in about["merges"]],
            "ignore_merges": takes_words,
        },
        "normalizer": {"type": "NFC"} if composes else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, as_bytes]},
        "decoder": as_bytes,
    }, begins


def _sentence_pieces(about: Mapping[str, Any], numbers: Mapping[str, int]) -> tuple[Parts, bool]:
    """SentencePiece joins the neighbours that give the piece of the highest score."""
    scores, kinds = about["scores"], _kinds(about)
    if len(scores) != len(kinds):
        raise ValueError(f"the vocabulary has {len(scores)} scores for {len(kinds)} tokens")
    pieces = [piece for piece, number in numbers.items() if kinds[number] == NORMAL]
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(pieces, key=lambda piece: -scores[numbers[piece]])
        for cut in range(1, len(piece))
        if piece[:cut] in numbers and piece[cut:] in numbers
    ]
    unknown = about["tokens"][kinds.index(UNKNOWN)] if UNKNOWN in kinds else None
    steps: list[Parts] = [{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    undoing: list[Parts] = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}]
    undoing += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if about.get("add_space_prefix", True):
        steps.insert(0, {"type": "Prepend", "prepend": "▁"})
        undoing.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "model": {"merges": merges, "unk_token": unknown, "fuse_unk": True, "byte_fallback": True},
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "decoder": {"type": "Sequence", "decoders": undoing},
    }, True


def _kinds(about: Mapping[str, Any]) -> Sequence[int]:
    kinds: Sequence[int] = about.get("token_type") or [NORMAL] * len(about["tokens"])
    if len(kinds) != len(about["tokens"]):
        raise ValueError(f"the vocabulary has {len(kinds)} types for {len(about['tokens'])} tokens")
    return kinds


def describe_tokenizer(about: Mapping[str, Any]) -> Parts:
    """`about` has the keys under `tokenizer.ggml`."""
    tokens, models = about["tokens"], {"gpt2": _byte_pairs, "llama": _sentence_pieces}
    numbers = {token: number for number, token in enumerate(tokens)}
    parts: Parts
    parts, begins = choose("the tokenizer", about.get("model"), models)(about, numbers)
    parts["model"] |= {"type": "BPE", "vocab": numbers}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    parts["added_tokens"] = [
        {"id": number, "content": tokens[number], "special": kind != USER_DEFINED} | flags
        for number, kind in enumerate(_kinds(about))
        if kind in (UNKNOWN, CONTROL, USER_DEFINED)
    ]
    if about.get("add_bos_token", begins) and 0 <= about.get("bos_token_id", -1) < len(tokens):
        first = tokens[about["bos_token_id"]]
        single = [
            {"SpecialToken": {"id": first, "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        ]
        parts["post_processor"] = {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {first: {"id": first, "ids": [numbers[first]], "tokens": [first]}},
        }
    return {"version": "1.0", **parts}
