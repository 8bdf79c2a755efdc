import pytest

from shmloader._batched import reader, trace


@pytest.fixture
def small_batches_too(monkeypatch):
    """A plan is used whether or not it is faster, and no other test's plan is."""
    monkeypatch.setattr(trace, "_rows_to_pay", lambda cost, saved: 0)
    reader._recent.clear()
    yield
    reader._recent.clear()
