"""Independent seeds from one."""

import hashlib


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 64-bit seed that depends on `seed` and `purpose` alone, so that no two uses share a stream."""
    text = "/".join(str(part) for part in (seed, *purpose))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def env_seeds(seed: int, count: int, *purpose: str | int, first: int = 0) -> list[int]:
    """Distinct seeds for `count` envs from number `first` on, in 31 bits, since many simulators take no more."""
    start = derive_seed(seed, *purpose) + first
    return [(start + index) % 2**31 for index in range(count)]
