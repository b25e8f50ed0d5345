"""Talks to a language model. Without a prompt it holds a conversation, a line at a time."""

import argparse
import os
import sys
from collections.abc import Iterator

import turnout as tn
from turnout import llm

LOADING = ("device", "context", "cache_dtype", "precision", "deterministic", "tokenizer", "plans")
ANSWERING = ("max_tokens", "temperature", "top_k", "top_p", "seed", "stop")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="turnout-chat", description=__doc__)
    add = parser.add_argument
    add("model", help="a .gguf file, a folder, or a name on Hugging Face")
    add("prompt", nargs="?", help="default: all of the standard input, unless that is a terminal")
    add("--system", metavar="TEXT", help="the system prompt")
    add("--raw", action="store_true", help="continue the text, without the chat template")
    add("--max-tokens", type=int, metavar="N", help="default: no limit, or 256 for a raw text")
    add("--temperature", type=float, metavar="T", help="default: the model's own, or else 0")
    add("--top-k", type=int, metavar="K")
    add("--top-p", type=float, metavar="P")
    add("--seed", type=int, metavar="N")
    add("--stop", action="append", metavar="TEXT", help="end before this text; may be repeated")
    add("--device", help="auto (the default), cpu, vulkan[:N] or cuda[:N]")
    add("--context", type=int, metavar="N", help="tokens in the cache (default: 4096)")
    add("--cache-dtype", choices=("f32", "f16", "bf16", "i8"))
    add("--precision", choices=("fast", "accurate"), help="default: fast")
    add("--deterministic", action="store_true")
    add("--tokenizer", metavar="FILE", help="a tokenizer.json, in place of the model's own")
    add("--plans", metavar="DIR", help="keep the compiled model here, for the next start")
    return parser.parse_intermixed_args()


def _prompts(given: str | None) -> Iterator[str]:
    if given is not None or not sys.stdin.isatty():
        yield sys.stdin.read() if given is None else given
        return
    try:
        while True:
            if line := input("> "):
                yield line
    except EOFError:
        print()


def _talk(arguments: argparse.Namespace) -> None:
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    model = llm.load(arguments.model, **{key: given[key] for key in LOADING if key in given})
    options = {key: given[key] for key in ANSWERING if key in given}
    is_raw = arguments.raw or model.chat_template is None
    if is_raw and arguments.system is not None:
        raise ValueError("--system needs a chat template")
    if is_raw and not arguments.raw:
        print("note: the model has no chat template, so it continues the text", file=sys.stderr)
    is_conversation = arguments.prompt is None and sys.stdin.isatty()
    messages = [{"role": "system", "content": arguments.system}] if arguments.system else []
    for prompt in _prompts(arguments.prompt):
        if not prompt.strip() and not is_conversation:
            raise ValueError("the prompt is empty")
        messages.append({"role": "user", "content": prompt})
        answer = ""
        with model.stream(prompt, **options) if is_raw else model.chat(messages, **options) as made:
            try:
                for piece in made:
                    print(piece, end="", flush=True)
                    answer += piece
            except KeyboardInterrupt:  # in a conversation it ends only the answer
                if not is_conversation:
                    raise
            finally:
                print(flush=True)
        messages.append({"role": "assistant", "content": answer})


def main() -> None:
    try:
        _talk(_arguments())
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the last flush
        sys.exit(141)
    except llm.CacheFullError as error:
        sys.exit(f"error: {error}; see --context")
    except (tn.Error, OSError, ValueError, ImportError, FloatingPointError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
