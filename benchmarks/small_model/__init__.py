"""A real small model on generated order-support tasks. See docs/accuracy.md.

The model runs in bfloat16, greedily, with at most 48 tokens a reply. Its prompt has one worked
example from another trade. Its reply is begun as a JSON call until a call has succeeded, and is
never mended. Requests are batched with an attention function of our own. In float32, `python -m
benchmarks.small_model.check` found that text equal to stock `generate`'s for 8 prompts of 8.

Repair is measured on 64 tasks, which are 16 wordings with 4 sets of values each, and 5 tools. A
task is completed when the model says so within 5 turns, and the simulated orders are in the one
right state. Tasks that share a wording tend to end alike, so the intervals are on the narrow side.
Both arms begin with the same calls. With repair there are more first tries, because runs go on.

Each source of confidence scores the first call of each task. A call is wrong if it failed, or if it
changed an order with the wrong tool. A wrong value that the tool accepts is not counted.
"agreement" uses the greedy call and 2 drawn at temperature 0.7. "stated" changes the prompt, and so
the calls.

The choice of a tool is measured on 40 requests, two for each of 20 tools on 4 desks. The model has
one try, and only the tool's name is scored.

The benchmark took under 9 CPU-minutes on one thread of an AMD EPYC, with torch 2.13 and
transformers 5.27. Answers are kept in the folder and reused, so the durations that it prints mean
nothing.
"""

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
