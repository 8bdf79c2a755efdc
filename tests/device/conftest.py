import os

# The tests in cuda/ need a process of their own, with "stand-in" or "gpu" in this variable.
collect_ignore = [] if os.environ.get("SHMLOADER_TEST_CUDA") else ["cuda"]
