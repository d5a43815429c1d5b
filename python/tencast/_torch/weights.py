"""Decides which weights are compiled in, and never runs code whose weights are out of date.

Code is fastest with its weights packed as constants, but nothing in PyTorch sees every write: one
through `.data`, NumPy or a raw pointer leaves no trace in a version counter, and the last two none
in a copy-on-write storage. So each call takes a digest of each weight's bytes, and runs only code
that was compiled from those bytes, or that takes them as inputs.
"""

import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tencast._native import OpenMpTeam, digest_memory
from tencast._session import InferenceSession

# Changed weights are packed again once they have stayed the same for this many calls. A compilation
# takes as long as 10 to 100 calls of a large model. The number doubles each time, up to the second.
FIRST_PATIENCE, MAX_PATIENCE = 16, 1024
# A smaller job is over before other threads have woken.
_MIN_SHARED_BYTES = 1 << 20
_ALONE = OpenMpTeam(0, 0, 1)


@dataclass(frozen=True)
class Code:
    session: InferenceSession
    packed: Mapping[int, str]  # The digest of each weight that is compiled in, by its position.
    fed: list[int]  # The positions of the arguments that it takes.


@dataclass
class _Instance:
    """The weights at one set of addresses. All instances of a module's class share its graph."""

    digests: list[str]
    code: Code
    calls: int = 0  # Since they last changed.
    storages: list[Any] = field(default_factory=list)


class Weights:
    def __init__(
        self,
        sizes: Mapping[int, int],
        compile_with: Callable[[Sequence[Any], Collection[int]], InferenceSession],
        team: OpenMpTeam | None,
    ) -> None:
        """`sizes` has the bytes of each argument that is a dense weight on the CPU, by position.

        `compile_with` takes a call's arguments, and the positions of those to compile in.
        """
        self._positions, self._sizes = list(sizes), list(sizes.values())
        self._compile_with = compile_with
        self._team = team if team and sum(self._sizes) >= _MIN_SHARED_BYTES else _ALONE
        self._instances: dict[tuple[int, ...], _Instance] = {}
        self._previous: list[str] | None = None  # The digests of the latest new weights.
        self._for_changing: Code | None = None
        self._patience = FIRST_PATIENCE
        self._lock = threading.Lock()

    def _read(self, arguments: Sequence[Any]) -> tuple[tuple[int, ...], list[str]]:
        weights = [arguments[position] for position in self._positions]
        addresses = tuple([weight.data_ptr() for weight in weights])
        is_pinned = torch.cuda.is_initialized() and any(weight.is_pinned() for weight in weights)
        return addresses, digest_memory(addresses, self._sizes, is_pinned, self._team)

    def find_code(self, arguments: Sequence[Any]) -> Code:
        addresses, digests = self._read(arguments)
        instance = self._instances.get(addresses)
        if instance is None or instance.digests != digests:
            with self._lock:
                instance = self._adopt(arguments, addresses, digests)
        instance.calls += 1
        if instance.calls > self._patience and len(instance.code.packed) < len(digests):
            with self._lock:
                if len(instance.code.packed) < len(digests):
                    instance.calls = 0
                    instance.code = self._compile(arguments, digests, self._positions)
        return instance.code

    def _adopt(
        self, arguments: Sequence[Any], addresses: tuple[int, ...], digests: list[str]
    ) -> _Instance:
        by_position = dict(zip(self._positions, digests, strict=True))
        known = (*(one.code for one in list(self._instances.values())), self._for_changing)
        fitting = [code for code in known if code and code.packed.items() <= by_position.items()]
        code = max(fitting, key=lambda code: len(code.packed), default=None)
        if self._previous is None:
            code = self._compile(arguments, digests, self._positions)
        elif code is None:
            code = self._for_changing = self._compile(
                arguments, digests, self._find_steady(digests)
            )
        self._previous = digests

        self._forget(addresses)
        instance = self._instances[addresses] = _Instance(digests, code)
        # The packed copy goes when the weights do. That saves memory, and no result depends on it.
        owner = weakref.ref(self)

        def forget(_: object) -> None:
            if weights := owner():
                weights._forget(addresses)

        storages = (arguments[position].untyped_storage() for position in self._positions)
        instance.storages = [weakref.ref(storage, forget) for storage in storages]
        return instance

    def _forget(self, addresses: tuple[int, ...]) -> None:
        instance = self._instances.pop(addresses, None)
        if instance and instance.code is not self._for_changing:
            self._patience = min(2 * self._patience, MAX_PATIENCE)

    def _find_steady(self, digests: list[str]) -> list[int]:
        """Those to pack though others change, as a frozen network does beneath a head in training.

        There is one guess. If it proves wrong, all weights are fed.
        """
        rows = zip(self._positions, self._sizes, digests, self._previous or (), strict=True)
        steady = {position: size for position, size, now, before in rows if now == before}
        is_most = 2 * sum(steady.values()) > sum(self._sizes)
        return list(steady) if is_most and not self._for_changing else []

    def _compile(self, arguments: Sequence[Any], digests: list[str], packed: Sequence[int]) -> Code:
        chosen = set(packed)
        session = self._compile_with(arguments, chosen)
        before = {p: d for p, d in zip(self._positions, digests, strict=True) if p in chosen}
        after = dict(zip(self._positions, self._read(arguments)[1], strict=True))
        if not before.items() <= after.items():  # Another thread was writing.
            return self._compile(arguments, digests, [])
        return Code(session, before, [p for p in range(len(arguments)) if p not in chosen])
