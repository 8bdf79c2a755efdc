"""An earlier name of `make_hooks`."""

from shmloader._engine.hooks import make_hooks

make_observers = make_hooks
