"""What a user calls."""

import hashlib
import math
import operator
import os
import re
import secrets
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack, overload

import numpy as np

import turnout as tn
from turnout.llm._architectures import choose
from turnout.llm._batch import Batch, CacheFullError, Request
from turnout.llm._cache import TYPES, WIDTHS, CacheLayout
from turnout.llm._folder import download, read_folder
from turnout.llm._gguf import read_gguf
from turnout.llm._network import CHUNK
from turnout.llm._sampling import Sampling
from turnout.llm._source import Source
from turnout.llm._text import Message, Speller, read_json, tokenizer_of

Prompt = str | Sequence[int]
FilePath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    temperature: float
    top_k: int
    top_p: float
    seed: int | None
    stop: str | Sequence[str]


class Stream(Iterator[str]):
    """The pieces of one answer, as they are made. Closing or dropping it frees its place."""

    def __init__(self, batch: Batch, request: Request, speller: Speller, ends: set[int]) -> None:
        self._batch, self._request, self._start = batch, request, len(request.tokens)
        pieces = self._pieces = deque[str]()

        # It must not refer to the stream, which could then never be dropped.
        def receive(token: int) -> str | None:
            piece = "" if token in ends else speller.add(token)
            if piece:
                pieces.append(piece)
            return "stop" if token in ends or speller.has_stopped else None

        self._speller, request.receive = speller, receive
        batch.waiting.append(request)

    @property
    def tokens(self) -> list[int]:
        """Those that have been made so far."""
        return self._request.tokens[self._start :]

    @property
    def finish_reason(self) -> str | None:
        """`stop`, `length`, `closed` or `error`, and None while it runs."""
        return self._request.finish_reason

    def __next__(self) -> str:
        request = self._request
        self._batch.advance(lambda: self._pieces or request.finish_reason)
        if self._pieces:
            return self._pieces.popleft()
        if request.finish_reason != "closed" and (rest := self._speller.add(None)):
            return rest
        if request.error:
            raise request.error
        raise StopIteration

    def close(self) -> None:
        self._request.finish_reason = self._request.finish_reason or "closed"
        self._pieces.clear()

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LanguageModel:
    """A compiled model with its tokenizer and its cache. Several threads may use it at once.

    A prompt is text, or a list of tokens. `temperature`, `top_k` and `top_p` default to what the
    model's files recommend, and else to the likeliest token. `seed` repeats a draw. An answer ends
    before any of the strings in `stop`.
    """

    def __init__(self, source: Source, batch: Batch) -> None:
        self._text, self._sampling, self._batch = source.text, source.sampling, batch
        self._vocabulary_size = source.network.vocabulary_size
        self.end_tokens = source.end_tokens
        self.model = batch.model

    @property
    def tokenizer(self) -> Any:
        """Of the package `tokenizers`, with `encode` and `decode`."""
        return self._text.tokenizer

    @property
    def chat_template(self) -> str | None:
        return self._text.template

    @chat_template.setter
    def chat_template(self, template: str | None) -> None:
        self._text.template = template

    @overload
    def generate(
        self, prompts: str, max_tokens: int | None = 256, **options: Unpack[Options]
    ) -> str: ...
    @overload
    def generate(
        self,
        prompts: list[Any] | tuple[Prompt, ...],
        max_tokens: int | None = 256,
        **options: Unpack[Options],
    ) -> list[str]: ...
    def generate(
        self,
        prompts: str | Sequence[Prompt],
        max_tokens: int | None = 256,
        **options: Unpack[Options],
    ) -> str | list[str]:
        """Continues a text, or each of a list of prompts in one batch."""
        if isinstance(prompts, str):
            return self.generate([prompts], max_tokens, **options)[0]
        streams, texts, full = [], [], None
        try:
            for prompt in prompts:
                streams.append(self.stream(prompt, max_tokens, **options))
            for stream in streams:
                texts.append("")
                try:
                    for piece in stream:
                        texts[-1] += piece
                except CacheFullError as error:
                    error.add_note(f"in prompt {len(texts) - 1}; `texts` has all the answers")
                    full = full or error
        finally:
            for stream in streams:
                stream.close()
        if full:
            full.texts = texts
            raise full
        return texts

    def stream(
        self, prompt: Prompt, max_tokens: int | None = 256, **options: Unpack[Options]
    ) -> Stream:
        """Continues one prompt. It joins the requests that are running."""
        tokens = self._tokens(prompt)
        return self._start(tokens, tokens, max_tokens, options)

    def chat(
        self,
        messages: Sequence[Message],
        max_tokens: int | None = None,
        *,
        variables: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Stream:
        """Answers a conversation. The chat template also gets `variables`, such as `tools`."""
        text = self._text.render(messages, variables or {})
        tokens = self._text.encode(text, add_special_tokens=False)
        return self._start(self._tokens(tokens), [], max_tokens, options)

    def logits(self, prompt: Prompt) -> np.ndarray:
        """[tokens, vocabulary]: row i scores the token that follows token i."""
        chunks: list[np.ndarray] = []
        request = Request(self._tokens(prompt), 1, logits=chunks)
        self._batch.waiting.append(request)
        try:
            self._batch.advance(lambda: request.finish_reason)
        finally:
            request.finish_reason = "closed"
        if request.error:
            raise request.error
        return np.concatenate(chunks)

    def _tokens(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            prompt = self._text.encode(prompt, add_special_tokens=True)
        try:
            tokens = [operator.index(token) for token in prompt]
        except TypeError:
            raise TypeError(f"a prompt is text or a list of tokens, not {prompt!r:.60}") from None
        if not tokens:
            raise ValueError("the prompt is empty")
        for token in tokens:
            if not 0 <= token < self._vocabulary_size:
                raise ValueError(f"token {token} is not among the model's {self._vocabulary_size}")
        return tokens

    def _start(
        self, tokens: list[int], before: list[int], max_tokens: int | None, options: Options
    ) -> Stream:
        if unknown := set(options) - set(Options.__annotations__):
            known = ", ".join(["max_tokens", *Options.__annotations__])
            raise TypeError(f"there is no option {min(unknown)}; these are: {known}")
        if max_tokens is not None and operator.index(max_tokens) < 0:
            raise ValueError(f"max_tokens must be 0 or more, found {max_tokens}")
        given: dict[str, Any] = {key: each for key, each in options.items() if each is not None}
        stop = given.pop("stop", ())
        stops = [stop] if isinstance(stop, str) else list(stop)
        if not all(isinstance(each, str) and each for each in stops):
            raise ValueError(f"stop takes strings that are not empty, found {stop!r}")
        # Asking for a cut implies a draw.
        implied = {"temperature": 1.0} if given.keys() & {"top_k", "top_p"} else {}
        sampling = Sampling(**{"seed": secrets.randbits(32), **implied, **self._sampling, **given})
        request = Request(tokens, max_tokens, sampling)
        if max_tokens == 0:
            request.finish_reason = "length"
        ends = set(self.end_tokens)
        return Stream(self._batch, request, Speller(self.tokenizer, before, stops), ends)


def locate(model: FilePath) -> Path:
    path = Path(model)
    is_name = isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+(/.+\.gguf)?", model)
    # A path that is mistyped is not sent to a server.
    if is_name and not Path(path.parts[0]).exists() and not path.parts[1].endswith(".gguf"):
        path = download(str(model))
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {model}")
    if not path.is_dir() and path.suffix.lower() != ".gguf":
        raise ValueError(f"{model} is neither a .gguf file nor a folder")
    return path


def read(path: Path, mmap: bool = False) -> Source:
    try:
        return read_folder(path, mmap) if path.is_dir() else read_gguf(path, mmap)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def _plan_name(source: Source, settings: object) -> str:
    """It changes with the model's files, and with those of Turnout."""
    package = Path(tn.__file__).parent
    ours = [*package.glob("llm/*.py"), *package.glob("_core*.so"), *package.glob("lib/libturnout*")]
    files = [(path.resolve(), path.stat()) for path in (*source.files, *sorted(ours))]
    stamps = [(path, status.st_size, status.st_mtime_ns) for path, status in files]
    return hashlib.sha256(repr((stamps, settings)).encode()).hexdigest()[:32] + ".plan"


def _check_room(model: tn.Model, layout: CacheLayout) -> None:
    """Linux would grant the memory, and end the process once that is filled."""
    if model.device == "cpu":
        room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    else:
        room = 2**40  # no GPU has as much, and one with less refuses by itself
    needed = sum(
        math.prod(map(int, port.shape)) * WIDTHS[port.dtype]
        for port in model.inputs
        if port.name.startswith(("keys", "values"))
    )
    if needed > room:
        raise ValueError(
            f"a context of {layout.tokens} needs {needed / 2**30:.0f} GiB, more than the device has"
        )


def load(
    model: FilePath,
    device: str = "auto",
    *,
    context: int = 4096,
    cache_dtype: str | None = None,
    batch_size: int = 32,
    precision: str = "fast",
    deterministic: bool = False,
    tokenizer: FilePath | None = None,
    plans: FilePath | None = None,
    **options: Any,
) -> LanguageModel:
    """Compiles a `.gguf` file, a folder, or a name on Hugging Face such as `owner/model`.

    `context` is how many tokens the cache holds, for all requests together, and `batch_size` how
    many of those run at once. `cache_dtype` is f32, f16, bf16 or i8; by default f16, or f32 if the
    `precision` is `accurate`. With `deterministic`, a request gives the same bits in any batch.
    `tokenizer` names a tokenizer.json. The folder `plans` keeps the compiled model for the next
    time. Other options are those of `turnout.compile`.
    """
    if operator.index(context) < 1 or not 1 <= operator.index(batch_size) <= CHUNK:
        raise ValueError(f"context must be positive, and batch_size from 1 to {CHUNK}")
    cache_dtype = cache_dtype or ("f32" if precision == "accurate" else "f16")
    layout = CacheLayout(context, choose("the cache type", cache_dtype, TYPES))
    path, mmap = locate(model), options.pop("mmap", False)
    running = {key: options[key] for key in ("threads", "memory_limit") if key in options}
    options |= {"device": device, "precision": precision, "deterministic": deterministic}
    source = read(path, mmap or plans is not None)  # beside a kept plan, no weight is touched
    if tokenizer is not None:
        source.text.tokenizer = tokenizer_of(read_json(Path(tokenizer)), tokenizer)
    if plans is None:
        function, ports = source.network.function(layout)
        compiled = tn.load(function, **ports, **options)
    else:
        plan = Path(plans, _plan_name(source, (layout, sorted(options.items()))))
        if not plan.exists():
            plan.parent.mkdir(parents=True, exist_ok=True)
            function, ports = read(path, mmap).network.function(layout)
            tn.compile(function, plan, **ports, **options)
        compiled = tn.load(plan, device, mmap=mmap, **running)
    _check_room(compiled, layout)
    batch = Batch(compiled, layout, source.network.context, batch_size, deterministic)
    return LanguageModel(source, batch)
