"""The public views as queries, for code that runs them over other tables or in another engine."""

import re
from importlib import resources

_VIEW = re.compile(r"^create or replace view (\w+) as (.*?);$", re.M | re.S)


def view_select(name: str) -> str:
    """The view's definition in store/views.sql. It reads `store`, so it leaves out the archive."""
    views = resources.files(__package__).joinpath("store/views.sql").read_text("utf-8")
    return str(dict(_VIEW.findall(views))[name])
