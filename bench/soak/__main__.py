import argparse
import sys

from . import cache, flatness, kills, scale, streams

SOAKS = {
    "kills": kills.run,
    "streams": streams.run,
    "flatness": flatness.run,
    "scale": scale.run,
    "cache": cache.run,
}

parser = argparse.ArgumentParser(prog="python -m bench.soak")
parser.add_argument("soak", choices=SOAKS)
sys.exit(0 if SOAKS[parser.parse_args().soak]() else 1)
