import os

os.environ.setdefault("HF_HUB_OFFLINE", "1")  # models and data are made on the spot
