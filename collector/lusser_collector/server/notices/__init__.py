"""Notices: what `lusser serve --notify` posts.

A check compares the present with its memory, and yields what has begun or cleared. `outbox.py`
saves those notices and that memory in one write, and `notifier.py` runs the checks and delivers.
"""
