"""The keys from which the C code makes its random choices."""

from __future__ import annotations

import hashlib


def key_of(*parts: int | str) -> int:
    """64 bits. Stored sampler states depend on these exact values, so they must never change."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")
