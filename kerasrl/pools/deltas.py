"""Delta encoding of orders: a worker in another process is not sent again what it already has.

Plans, weights, normalizers and samplers are the parts that outlast one set of orders. Each travels
once, and is referred to by a key for as long as the orders go on using it.
"""

import io
import pickle
from typing import Any, NamedTuple

from kerasrl.acting.orders import Orders


class Delta(NamedTuple):
    """One set of orders, for a receiver that has decoded the set before it."""

    orders: bytes  # pickled, with a key in place of each part
    new_parts: dict[int, Any]  # by key; those that the set before did not use


class DeltaEncoder:
    """The sending end. Its deltas must all reach one decoder, in order."""

    def __init__(self) -> None:
        self._sent: dict[int, object] = {}  # A key is an id, which is not reused while it is held.

    def encode(self, orders: Orders) -> Delta:
        parts = {id(part): part for part in _lasting_parts(orders)}
        new_parts = {key: part for key, part in parts.items() if key not in self._sent}
        self._sent = parts

        file = io.BytesIO()
        _KeyPickler(file, parts).dump(orders)
        return Delta(file.getvalue(), new_parts)


class DeltaDecoder:
    """The receiving end. An unchanged part is the very same object, so `is` tells what changed."""

    def __init__(self) -> None:
        self._received: dict[int, object] = {}

    def decode(self, delta: Delta) -> Orders:
        unpickler = _KeyUnpickler(io.BytesIO(delta.orders), self._received | delta.new_parts)
        orders: Orders = unpickler.load()
        self._received = unpickler.used_parts  # The encoder has forgotten the others too.
        return orders


def _lasting_parts(orders: Orders) -> list[object]:
    parts: list[object] = [*orders.plans.values(), *orders.parameters.values()]
    for team in orders.teams.values():
        parts += [team.weights, team.normalizer]
        if team.explorer and team.explorer.weights:
            parts.append(team.explorer.weights)
    return parts


class _KeyPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, parts: dict[int, object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._parts = parts

    def persistent_id(self, value: object) -> int | None:
        return id(value) if id(value) in self._parts else None


class _KeyUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, parts: dict[int, object]) -> None:
        super().__init__(file)
        self._parts = parts
        self.used_parts: dict[int, object] = {}

    def persistent_load(self, key: int) -> object:
        return self.used_parts.setdefault(key, self._parts[key])
