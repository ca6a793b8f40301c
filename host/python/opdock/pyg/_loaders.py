"""Shows a sampler the arguments of the loader that it is given to.

PyG's loaders drop their own sampling arguments when they have a sampler, and never tell it. Only
their constructors see both, so those are wrapped. Any other sampler is left alone.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch_geometric.loader import LinkNeighborLoader, NeighborLoader

# It takes the sampler, the loader's name, and the arguments that the loader was given.
Check = Callable[[Any, str, dict[str, Any]], None]


def watch_loaders(sampler_type: type, check: Check) -> None:
    for loader in NeighborLoader, LinkNeighborLoader:
        loader.__init__ = _checked(loader.__init__, loader.__name__, sampler_type, check)


def _checked(
    construct: Callable[..., None], name: str, sampler_type: type, check: Check
) -> Callable[..., None]:
    signature = inspect.signature(construct)

    @functools.wraps(construct)
    def checked(*arguments: Any, **keywords: Any) -> None:
        for each in *arguments, keywords.get("neighbor_sampler"):
            if isinstance(each, sampler_type):
                check(each, name, signature.bind(*arguments, **keywords).arguments)
        construct(*arguments, **keywords)

    return checked
