import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """As in a worker. With several, which of two bad indices torch reports is a race."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
