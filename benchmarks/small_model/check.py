"""python -m benchmarks.small_model.check: is our greedy text that of transformers' `generate`?"""

import sys

import torch
from transformers import AutoModelForCausalLM

from benchmarks.small_model import MODEL, orders, prompts
from benchmarks.small_model.generation import MOST_NEW_TOKENS, Generator


def main() -> None:
    torch.set_num_threads(1)
    # In bfloat16, the order of additions alone can turn a close choice.
    ours = Generator(MODEL, "float32")
    stock = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    tasks = orders.tasks(16)[1::2]
    prefix = prompts.prefix([tool.definition() for tool in tasks[0].tools()])
    texts = [prompts.conversation([{"role": "user", "content": task.request}]) for task in tasks]
    same = 0
    for text, made in zip(texts, ours.generate(prefix, [(text, 0) for text in texts]), strict=True):
        given = ours.tokenizer(prefix + text, return_tensors="pt")
        [ids] = stock.generate(**given, do_sample=False, max_new_tokens=MOST_NEW_TOKENS)
        wanted = ours.tokenizer.decode(ids[given.input_ids.shape[1] :], skip_special_tokens=True)
        same += wanted == "".join(token for token, _ in made["tokens"])
    print(f"{same} of {len(texts)} answers are the same.")
    sys.exit(same != len(texts))


if __name__ == "__main__":
    main()
