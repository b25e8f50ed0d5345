"""The options of lazy work."""

import contextlib
from collections.abc import Iterator
from typing import Any

from turnout import _core


@contextlib.contextmanager
def options(**chosen: Any) -> Iterator[None]:
    """A block whose operations are compiled with these options, wherever they are evaluated.

    It holds for this thread. Blocks nest, and an option that is left out stays as it was.
    """
    block = _core._OptionsBlock()
    block.enter(_core._option_changes("options", **chosen))
    try:
        yield
    finally:
        block.leave()


options.__doc__ = f"{options.__doc__}The options are:{_core._describe_options(for_lazy_work=True)}"
