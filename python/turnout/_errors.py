"""Errors that name the function which the user called."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _is_ours(error: TypeError) -> bool:
    """Whether a binding refused what this package passed it, not a user's callback."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    return (
        "incompatible function arguments" in str(error)
        and last is not None
        and last.tb_frame.f_globals.get("__package__") == __package__
    )


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, int | float | str | None) else type(value).__name__


def public(
    function: Callable[Parameters, Result], name: str | None = None
) -> Callable[Parameters, Result]:
    """For a function that leaves it to a private binding to check the types of its arguments."""

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if not _is_ours(error):
                raise
            given = [*map(_shown, args), *(f"{key}={_shown(each)}" for key, each in kwargs.items())]
            raise TypeError(
                f"{name or function.__name__}({', '.join(given)}): "
                "an argument is unknown, of the wrong type, or too large"
            ) from None

    return checked
