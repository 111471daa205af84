"""Protobuf's encoding, for the messages that are spelt out without their classes."""

import functools


def field(number: int, data: bytes) -> bytes:
    """A length-delimited field."""
    return _prefix(number, len(data)) + data


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


@functools.lru_cache(maxsize=1024)
def _prefix(number: int, size: int) -> bytes:
    return varint(number << 3 | 2) + varint(size)
