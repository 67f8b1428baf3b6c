import pytest

from lusser.util.home import make_home
from tests.systems import posix


@posix("permission bits")
@pytest.mark.parametrize(
    ("before", "holds", "after"),
    [(0o755, [], 0o700), (0o755, ["notes.txt"], 0o755), (0o1777, [], 0o1777)],
    ids=["empty", "in use", "everyone's temporary folder"],
)
def test_an_existing_folder_is_made_private_only_if_it_has_no_other_use(home, before, holds, after):
    home.mkdir()
    home.chmod(before)
    for name in holds:
        (home / name).touch()

    assert make_home().stat().st_mode & 0o7777 == after
