"""An earlier name of `Hook`."""

from shmloader._fetch.hook import Hook

Probe = Hook
