"""The failure that the benchmark reports as a message, without a traceback."""


class BenchError(Exception):
    """A program under measurement could not do what was asked."""


MESSAGE_LENGTH = 600


def shortened(message: str) -> str:
    """One line. A compiler's message may run to pages, with the cause at either end."""
    line, half = " ".join(message.split()), MESSAGE_LENGTH // 2
    return line if len(line) <= MESSAGE_LENGTH else f"{line[:half]} ... {line[-half:]}"


def describe(error: BaseException) -> str:
    if isinstance(error, BenchError):
        return str(error)
    return f"{type(error).__name__}: {shortened(str(error))}"
