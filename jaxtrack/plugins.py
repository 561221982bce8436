"""Registries of named objects, which installed plug-ins can extend."""

import functools
from collections.abc import Callable
from typing import Any

from jaxtrack.config import make_unknown_name_error
from jaxtrack.errors import InputError

ENTRY_POINT_GROUP = "jaxtrack"


class Registry[Item](dict[str, Item]):
    """A dict of named objects. Looking up a missing name imports the installed plug-ins, and then retries.

    If the name is still missing, the lookup raises an `InputError` that suggests the closest name.
    `in`, `get` and iteration do not import plug-ins.

    Args:
        category: What the objects are, such as "model", for error messages.
        items: The built-in objects by name.
    """

    def __init__(self, category: str, items: dict[str, Item] | None = None) -> None:
        super().__init__(items or {})
        self._category = category

    def register(self, name: str) -> Callable[[Any], Any]:
        """Return a decorator that registers its argument under `name`."""

        def add_item(item: Item) -> Item:
            self[name] = item
            return item

        return add_item

    def __missing__(self, name: str) -> Item:
        import_plugins()
        if name not in self:
            raise make_unknown_name_error(self._category, name, self)
        return self[name]


@functools.cache
def import_plugins() -> None:
    """Import each module that an installed package lists in the entry point group `jaxtrack`."""
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except ImportError as error:
            raise InputError(f"The plug-in {entry_point.name} can't be imported: {error}.") from error
