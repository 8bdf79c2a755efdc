from tests.batched.conftest import small_batches_too  # noqa: F401
