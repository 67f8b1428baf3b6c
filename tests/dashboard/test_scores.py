import lusser
from tests.dashboard.pages import Page


def test_any_of_many_scores_can_be_charted():
    with lusser.run("support") as run:
        for number in range(7):
            run.score(f"score{number}", 0.5)

    charted = "score6 Its mean and 95% interval"
    assert charted not in Page("scores").text
    assert charted in Page("scores", trend="score6").text
