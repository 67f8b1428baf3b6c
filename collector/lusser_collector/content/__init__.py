"""Long texts, stored once.

Each model call repeats the system prompt, the tools and the conversation so far. So a long text is
*packed*: each message and each long string in it becomes a *content* of its own, named by its
hash, and a short reference takes its place. *Expanding* gives the text back, byte for byte.
"""
