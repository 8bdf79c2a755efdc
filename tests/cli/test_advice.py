import pytest

from shmloader.cli._advice import advise
from shmloader.cli._bench import worker_counts
from shmloader.cli._rounds import median_figures


def row(loader, workers, rate, **figures):
    error = None if rate else "RuntimeError: no space"
    figures = {"samples_per_second": rate, **figures} if rate else {}
    return {"loader": loader, "workers": workers, "error": error, "figures": figures}


def outcome(*rows, current=None):
    recommendation, advice = advise(list(rows), current)
    return recommendation and tuple(recommendation.values()), " ".join(advice)


def test_the_gain_is_over_torchs_best_setting_even_if_that_is_no_workers():
    best, advice = outcome(row("torch", 0, 400), row("torch", 2, 100), row("shmloader", 2, 2000))
    assert best == ("shmloader", 2)
    assert "5.0x as fast as torch at its best (num_workers=0)" in advice
    assert "Use shmloader.DataLoader(num_workers=2, persistent_workers=True)." in advice


def test_it_says_when_shmloader_would_not_help_and_why():
    best, advice = outcome(
        row("torch", 0, 50),
        row("torch", 2, 100),
        row("shmloader", 2, 104, worker_time={"dataset": 0.97}),
    )
    assert best == ("torch", 2)
    assert "would not help" in advice
    assert "97% of their time in the dataset's own code" in advice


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
