"""Between text and tokens: chat templates, and text that arrives a token at a time."""

import functools
import importlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

Message = Mapping[str, Any]


def optional(name: str) -> Any:
    """The module, which only some uses need."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs the package {name.split('.')[0]}, which comes with turnout[llm]"
        ) from error


def tokenizer_of(description: dict[str, Any], origin: object) -> Any:
    """From the contents of a tokenizer.json."""
    tokenizers = optional("tokenizers")
    whole_texts = description | {"truncation": None, "padding": None}
    try:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(whole_texts))
        # From version 1 on, that is only a description.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # earlier versions raise nothing narrower
        raise ValueError(f"the tokenizer of {origin} is not valid: {error}") from error


def read_json(path: Path, needed: bool = True) -> dict[str, Any]:
    if not needed and not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is no JSON object: {error}") from error


@dataclass
class Text:
    make_tokenizer: Callable[[], Any]
    template: str | None = None
    special_tokens: Mapping[str, str] = field(default_factory=dict)  # such as bos_token

    @functools.cached_property
    def tokenizer(self) -> Any:
        return self.make_tokenizer()

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"the text is not valid Unicode at character {error.start}") from None
        return list(self.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        """A template comes with a downloaded file, so it runs in Jinja's sandbox."""
        if self.template is None:
            raise ValueError("the model has no chat template; it can only continue a text")
        if not messages or not all(
            isinstance(each, Mapping) and "role" in each for each in messages
        ):
            raise ValueError(
                'expected a list of messages such as {"role": "user", "content": "Hi"}'
            )
        environment = optional("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # Jinja's own escapes for HTML, and sorts the keys.
        environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        environment.globals |= {"raise_exception": _object, "strftime_now": datetime.now().strftime}
        given = {"add_generation_prompt": True, "tools": None, **self.special_tokens, **variables}
        try:
            return str(environment.from_string(self.template).render(given, messages=messages))
        except (optional("jinja2").TemplateError, TypeError, OverflowError) as error:
            raise ValueError(f"the chat template fails: {error}") from error


def _object(message: str) -> NoReturn:
    raise optional("jinja2").TemplateError(message)


class Speller:
    """Gives text as soon as it is whole characters that begin no stop string."""

    def __init__(self, tokenizer: Any, before: Sequence[int], stops: Sequence[str]) -> None:
        self.decode, self.stops = tokenizer.decode, stops
        # How a token is spelled depends on those before it, so the last that were spelled stay.
        self.spelled, self.pending = list(before[-8:]), list[int]()
        self.held = ""
        self.has_stopped = False

    def add(self, token: int | None) -> str:
        """None ends the text."""
        if token is not None:
            self.pending.append(token)
        known, text = self.decode(self.spelled), self.decode(self.spelled + self.pending)
        if token is None or (len(text) > len(known) and not text.endswith("\ufffd")):
            self.held += text[len(known) :]
            self.spelled, self.pending = self.pending, []
        found = [self.held.find(stop) for stop in self.stops if stop in self.held]
        self.has_stopped = bool(found)
        end = min(found, default=len(self.held) if token is None else self._certain())
        piece, self.held = self.held[:end], "" if found else self.held[end:]
        return piece

    def _certain(self) -> int:
        for start in range(len(self.held)):
            if any(stop.startswith(self.held[start:]) for stop in self.stops):
                return start
        return len(self.held)
