"""Continues a text with a language model, from a folder of safetensors or from a GGUF file."""

import argparse
import sys

import turnout as tn
import turnout.llm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="a .gguf file, or a folder with config.json and .safetensors")
    add("prompt")
    add("--tokenizer", help="default: the model's own, or the tokenizer.json beside the weights")
    add("--tokens", type=int, default=128, help="the most to generate (default: 128)")
    add("--context", type=int, default=1024, help="tokens in the cache (default: 1024)")
    add("--temperature", type=float, default=0.0, help="the default, 0, takes the likeliest token")
    add("--seed", type=int, default=0)
    add("--device", default="auto")
    add("--precision", default="accurate", help="fast multiplies quantized weights in integers")
    given = parser.parse_args()

    model = turnout.llm.load(
        given.model,
        given.device,
        context=given.context,
        precision=given.precision,
        tokenizer=given.tokenizer,
    )
    stream = model.stream(
        given.prompt, given.tokens, temperature=given.temperature, top_k=0, top_p=1, seed=given.seed
    )
    for piece in stream:
        print(piece, end="", flush=True)
    print()
    if len(stream.tokens) == 1 and stream.finish_reason == "stop":
        print("The model takes the text as complete. turnout-chat asks it.", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (tn.Error, OSError, ValueError, ImportError) as error:
        sys.exit(f"error: {error}")
