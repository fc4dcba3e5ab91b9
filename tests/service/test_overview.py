from datetime import date
from types import SimpleNamespace as Fields

import plotly.graph_objects as go
import pytest

from hardshot.actions.auth import authenticate
from hardshot.actions.episodes.details import ListedImage
from hardshot.actions.episodes.overview import Gap, Group, ScoreFilter, get_overview
from hardshot.db.tables import ScoreRow
from hardshot.schemas import Prediction
from hardshot.web import gallery, words
from hardshot_models.spec import charts
from harness.images import tiny_episode
from harness.processes import ADMIN_KEY, MODEL, upload

MONDAY, TUESDAY = date(2001, 1, 1), date(2001, 1, 2)


def test_the_overview_aggregates_what_its_caller_may_see(service):
    key, backend = service.new_key("analyst"), service.backend()
    http, ids = service.http(key), []
    for day, percentile, accuracy in [
        (MONDAY, 0, 1.0),
        (MONDAY, 10, 0.9),
        (TUESDAY, 95, 0.4),
        (TUESDAY, 100, None),
    ]:
        episode = upload(http, tiny_episode(shots=3)).json()
        ids.append(episode["id"])
        with backend.db.write() as session:
            score, result = session.get_one(ScoreRow, episode["id"]), episode["result"]
            assert (score.model, score.ways, score.shots) == (MODEL, 2, 3)
            assert (score.percentile, score.accuracy) == (
                result["hardness"]["percentile"],
                result["measured"]["accuracy"],
            )
            score.day, score.percentile = day.toordinal(), percentile
            score.accuracy, score.forecast = accuracy, 0.7
    analyst, admin = authenticate(backend, key), authenticate(backend, ADMIN_KEY)

    seen = get_overview(backend, analyst, ScoreFilter())
    assert (seen.episodes, seen.measured, seen.percentile) == (4, 3, 51.25)
    assert (seen.tenths, seen.shapes) == ([1, 1, 0, 0, 0, 0, 0, 0, 0, 2], [(2, 3)])
    assert seen.days == {MONDAY: Group(2, 5), TUESDAY: Group(2, 97.5)}
    assert (seen.gap, seen.forecast_error) == (Gap(1, 0.4, 1.0), pytest.approx(0.8 / 3))
    assert [episode.id for episode in seen.hardest] == ids[::-1]
    assert {point.episode_id for point in seen.points} == set(ids[:3])

    upload(service.http(), tiny_episode())
    assert get_overview(backend, analyst, ScoreFilter(user_id=admin.user_id)).episodes == 0
    http.delete(f"/v1/episodes/{ids[-1]}")
    tuesday = get_overview(backend, admin, ScoreFilter(since=TUESDAY, until=TUESDAY))
    assert tuesday.users == {(analyst.user_id, "analyst"): Group(1, 95)}


@pytest.mark.parametrize(
    ("percentile", "source", "place", "score"),
    [
        (93.9, "forecast", "Harder than 93%", "expect 68–81% correct"),
        (0, "measured", "Easier than 99%", "2 of 3 correct"),
    ],
)
def test_the_verdict_never_claims_more_than_is_so(percentile, source, place, score):
    result = Fields(
        hardness=Fields(percentile=percentile, source=source, reference=Fields(exact=True)),
        measured=Fields(accuracy=0.666666667, queries=3),
        forecast=Fields(accuracy_interval=(0.68, 0.81)),
    )
    assert words.verdict(result) == f"{place} of benchmark tasks of this shape; {score}"


def guess(file, true_label, label):
    return Prediction(
        file=file, label=label, true_label=true_label, probabilities={label: 1},
        label_set=[label], unknown=False, nearest_support=[],
    )  # fmt: skip


def test_a_large_confusion_matrix_keeps_the_classes_with_mistakes_and_every_count():
    classes = [f"{n:02d}" for n in range(30)]
    mistakes = [guess("", str(n), "29") for n in range(10, 29)] * 2 + [guess("", "28", "00")]
    matrix = gallery.confusion(classes, [guess("", "29", "29"), guess("", None, "00"), *mistakes])
    assert (matrix.classes, matrix.left_out) == (classes[10:], 10)
    assert (matrix.rows[-2][-2:], matrix.rows[-1][-2:]) == ([2, 1], [1, 0])


def test_mistakes_come_first_where_only_some_queries_fit():
    guesses = [guess(str(n), "b" if n == 400 else "a", "a") for n in range(500)]
    images = [
        ListedImage(n, each.file, "query", each.true_label, "") for n, each in enumerate(guesses)
    ]
    shown = gallery.arrange(["a", "b"], images, guesses, "all", None, 1)
    assert (shown.groups[0].queries[0].image.file, shown.groups[0].query_count) == ("400", 500)
    assert shown.counts == {"all": 500, "wrong": 1, "unsure": 0, "unknown": 0}


def test_a_marked_histogram_is_a_valid_figure_that_counts_every_loss():
    drawn = go.Figure(charts.losses_with_one_marked([0, 0.1, 0.1, 2], 3, "<i>"))
    assert (sum(drawn.data[0].y), drawn.layout.shapes[0].x0) == (4, 3)
    assert drawn.layout.annotations[0].text == "<b>&lt;i&gt;</b>"
