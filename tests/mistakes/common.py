import warnings

import shmloader


def told(loader, epochs=1, before=lambda epoch: None):
    """The texts of the DataWarnings that some epochs give."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for epoch in range(epochs):
            before(epoch)
            list(loader)
    return [str(each.message) for each in caught if each.category is shmloader.DataWarning]
