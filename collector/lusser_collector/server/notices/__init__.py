"""Notices: what `lusser serve --notify` posts.

A check compares the present with its memory, and yields what has begun or cleared. `outbox.py`
saves those notices and that memory in one write, and `notifier.py` runs the checks and delivers.

Each agent is watched separately in each environment. The outbox is `notices.json` in the home. A
notice is posted again only if the collector never learnt that it arrived.
"""
