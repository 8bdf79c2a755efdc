import os

# `make test-libraries` installs the libraries and sets this. There a missing one is a failure.
collect_ignore_glob = [] if os.environ.get("SHMLOADER_TEST_LIBRARIES") else ["*"]
