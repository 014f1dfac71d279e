"""Samples chosen by hash: the same in every process, and blind to anything that users did."""

from hashlib import blake2b


def in_sample(name: str, key: str, share: float) -> bool:
    return int.from_bytes(blake2b(f"{name}/{key}".encode(), digest_size=4).digest()) < share * 2**32
