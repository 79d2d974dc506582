"""The kernel cache. It is in memory only, so nothing on disk can become stale."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

_MAX_ENTRY_COUNT = 512

type _Entries = OrderedDict[Hashable, Any]


def is_builtin(definition: object) -> bool:
    """Return whether this project defines a class or function, so that it cannot be edited."""
    return str(getattr(definition, "__module__", "")).startswith(("swim_envs.", "agents."))


class KernelCache:
    """Compiled kernels, keyed by a signature or by the source text that was compiled."""

    def __init__(self) -> None:
        self._shared_entries: _Entries = OrderedDict()
        self._entries_by_owner = weakref.WeakKeyDictionary[object, _Entries]()

    def get_kernel[Kernel](
        self,
        key: Hashable,
        build: Callable[[], Kernel],
        traced_classes: Iterable[type] = (),
        owner: object = None,
    ) -> Kernel:
        """Return the kernel for `key`, and call `build` if there is none.

        Args:
            key: Identifies the kernel, given unchanged source code.
            build: Traces or compiles the kernel.
            traced_classes: The classes whose equations `build` traces.
            owner: The scope of the entry if any traced class is user-defined. Such equations may
                read global variables or be edited, so each owner traces them again. Equal traces
                still share machine code, which is keyed by its source text.
        """
        if all(map(is_builtin, traced_classes)):
            entries = self._shared_entries
        else:
            entries = self._entries_by_owner.setdefault(owner, OrderedDict())
        if (kernel := entries.get(key)) is None:
            kernel = entries[key] = build()
            if len(entries) > _MAX_ENTRY_COUNT:
                entries.popitem(last=False)
        return kernel


KERNEL_CACHE = KernelCache()
