"""Language models from a GGUF file, or from a folder or a name of Hugging Face."""

from turnout.llm._batch import CacheFullError as CacheFullError
from turnout.llm._model import LanguageModel as LanguageModel
from turnout.llm._model import Stream as Stream
from turnout.llm._model import load as load

__all__ = ["CacheFullError", "LanguageModel", "Stream", "load"]
