"""The failure that the benchmark reports as a message, without a traceback."""


class BenchError(Exception):
    """A program under measurement could not do what was asked."""
