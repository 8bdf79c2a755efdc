import pytest

from shmloader.cli._commands.bench import worker_counts
from shmloader.cli._measuring.measure import Timing, waiting_share
from shmloader.cli._measuring.recommend import recommend
from shmloader.cli._measuring.rounds import median_figures


def row(loader, workers, rate, rounds=None, **figures):
    error = None if rate else "RuntimeError: no space"
    figures = {"samples_per_second": rate, **figures} if rate else {}
    return {
        "loader": loader,
        "workers": workers,
        "error": error,
        "figures": figures,
        "samples_per_second_by_round": rounds or [rate],
    }


def outcome(*rows, current=None):
    recommendation, advice = recommend(list(rows), current)
    return recommendation and tuple(recommendation.values()), " ".join(advice)


def test_the_gain_is_over_torchs_best_setting_even_if_that_is_no_workers():
    best, advice = outcome(row("torch", 0, 400), row("torch", 2, 100), row("shmloader", 2, 2000))
    assert best == ("shmloader", 2)
    assert "5.0x as fast as torch at its best (num_workers=0)" in advice
    assert "Use shmloader.DataLoader(num_workers=2, persistent_workers=True)." in advice


def test_it_says_when_shmloader_would_not_help():
    best, advice = outcome(
        row("torch", 0, 50),
        row("torch", 2, 100),
        row("shmloader", 2, 104),
    )
    assert best == ("torch", 2)
    assert "would not help" in advice


def test_it_says_when_no_workers_are_best():
    best, advice = outcome(row("torch", 0, 900), row("torch", 2, 100), row("shmloader", 2, 800))
    assert best == ("torch", 0)
    assert "num_workers=0 is best" in advice


def test_more_workers_must_earn_their_place_and_the_limit_is_never_advised():
    rows = [row("shmloader", n, rate) for n, rate in [(0, 10), (2, 70), (4, 100), (8, 103)]]
    best, advice = outcome(*rows, row("no transport", 8, 500))
    assert best == ("shmloader", 4)
    assert "shmloader.Loader(num_workers=4" in advice


def test_the_native_image_path_is_advised_where_the_loader_alone_would_not_help():
    best, advice = outcome(
        row("torch", 2, 100), row("shmloader", 2, 101), row("shmloader.vision", 2, 300)
    )
    assert best == ("shmloader.vision", 2)
    assert "3.0x as fast as torch with 2 workers" in advice


def test_auto_is_advised_only_for_a_clear_gain_and_close_is_only_offered():
    fixed = row("torch", 2, 100), row("shmloader", 2, 200)
    assert outcome(*fixed, row('"auto"', 9, 210))[0] == ("shmloader", 2)
    best, advice = outcome(*fixed, row('"auto"', 9, 400), row('native="close"', 2, 800))
    assert best == ('"auto"', 9)
    assert "may move pixels by one level in each step, is 2.0x" in advice
    assert advice.endswith('(num_workers="auto", seeding="sample", persistent_workers=True).')


def test_torch_is_not_advised_to_one_who_needs_what_it_lacks():
    rows = [row("torch", 2, 200), row("shmloader", 2, 100)]
    assert recommend(rows, 2, torch_will_do=False)[0]["loader"] == "shmloader"


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        (0, "holds training back: on torch with 0 workers, 50% of the time"),
        (2, "is not the bottleneck: on torch with 2 workers, 1% of the time"),
        (None, "is not the bottleneck"),
    ],
)
def test_the_wait_is_judged_at_the_users_own_setting(current, expected):
    rows = [
        row("torch", 0, 50, waiting_share=0.5),
        row("torch", 2, 99, waiting_share=0.01),
        row("shmloader", 2, 100, waiting_share=0.0),
    ]
    assert expected in outcome(*rows, current=current)[1]


def test_workers_that_only_start_an_epoch_sooner_are_not_advised():
    rows = [row("torch", n, rate, waiting_share=0.001) for n, rate in [(2, 90), (8, 99)]]
    assert outcome(*rows, row("shmloader", 8, 110, waiting_share=0.0))[0] == ("torch", 2)


def test_the_waiting_share_is_that_of_a_long_epoch():
    # Four workers take 5 s a batch and a step takes 1 s, so 1 s in every 5 is waited.
    waits = [5, 0, 0, 0] + [1, 0, 0, 0] * 3
    assert waiting_share(Timing(sum(waits) + 16, 0, waits), 4) == pytest.approx(1 / 5)
    assert waiting_share(Timing(16, 0, [3, 3, 3, 3]), 0) == pytest.approx(3 / 4)


def test_rounds_that_disagree_are_pointed_out():
    assert "differed by 50%" in outcome(row("torch", 2, 90, rounds=[80, 90, 120]))[1]
    assert "rough" not in outcome(row("torch", 2, 90, rounds=[85, 90, 95]))[1]


def test_failed_rows_are_never_advised():
    assert outcome(row("torch", 2, None), row("shmloader", 2, 5))[0] == ("shmloader", 2)
    assert outcome(row("torch", 2, None), row("shmloader", 2, None))[0] is None


@pytest.mark.parametrize(
    ("cores", "current", "expected"),
    [(1, None, [1]), (6, 0, [1, 2, 4, 6]), (2, 5, [1, 2, 5]), (192, 8, [1, 2, 4, 8, 16, 32])],
)
def test_worker_counts(cores, current, expected):
    assert worker_counts(cores, current) == expected


def test_each_figure_is_its_own_median_and_shares_stay_together():
    rounds = [
        {"samples_per_second": 9, "first_batch_seconds": 2, "worker_time": "c", "pss_bytes": 7},
        {"samples_per_second": 1, "first_batch_seconds": 3, "worker_time": "a"},
        {"samples_per_second": 2, "first_batch_seconds": 1, "worker_time": "b"},
    ]
    assert median_figures(rounds) == {
        "samples_per_second": 2,
        "first_batch_seconds": 2,
        "worker_time": "b",
        "pss_bytes": 7,
    }
