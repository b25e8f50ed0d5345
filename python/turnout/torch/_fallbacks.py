"""The record of what ran in PyTorch instead of Turnout."""

import logging

import turnout as tn

logger = logging.getLogger("turnout.torch")

_reasons: dict[str, str] = {}


def fallbacks() -> dict[str, str]:
    """The operators that this process has left to PyTorch, each with the first reason for that."""
    return dict(_reasons)


def refusal(reasons: dict[str, str], consequence: str) -> tn.Error:
    listed = "; ".join(f"{name} ({reason})" for name, reason in reasons.items())
    error = tn.Error(f"Turnout cannot compute {listed}, {consequence}")
    error.code = "unsupported"
    return error


def report(reasons: dict[str, str], is_allowed: bool) -> None:
    if reasons and not is_allowed:
        raise refusal(reasons, "and the option 'fallback' is False")
    for name, reason in reasons.items():
        if name not in _reasons:
            _reasons[name] = reason
            logger.warning("%s runs in PyTorch: %s", name, reason)
