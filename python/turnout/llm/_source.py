"""What both kinds of file are read into."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnout.llm._network import Network
from turnout.llm._text import Text


@dataclass
class Source:
    network: Network
    text: Text
    end_tokens: set[int]
    sampling: Mapping[str, Any]  # what its makers recommend
    files: list[Path]  # that the network comes from


class Settings(dict[str, Any]):
    """The keys of a file. One that is needed and absent is an error that names it."""

    def __missing__(self, key: str) -> Any:
        raise ValueError(f"the setting {key} is missing")


def under(settings: Mapping[str, Any], prefix: str) -> Settings:
    return Settings(
        (key.removeprefix(prefix), value)
        for key, value in settings.items()
        if key.startswith(prefix)
    )
