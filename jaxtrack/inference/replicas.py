"""One model's parameters on several devices."""

from collections.abc import Sequence
from typing import Any

import jax

from jaxtrack.models.base import Params


class Replicas:
    """Replica 0 is `params` on their own device. Each of `other_devices` gets a copy on first use."""

    def __init__(self, params: Params, other_devices: Sequence[jax.Device] = ()) -> None:
        self._other_devices = tuple(other_devices)
        self._copies = {0: params}

    @staticmethod
    def from_local_devices(params: Params) -> "Replicas":
        """Use all local devices, unless the caller has set JAX's default device or committed `params`."""
        params = jax.device_put(params)
        is_committed = any(array.committed for array in jax.tree.leaves(params))
        is_device_chosen = is_committed or jax.config.values["jax_default_device"]
        return Replicas(params, [] if is_device_chosen else jax.local_devices()[1:])

    def __len__(self) -> int:
        return 1 + len(self._other_devices)

    def __getitem__(self, index: int) -> Params:
        if index not in self._copies:
            self._copies[index] = self.copy_to_replica(self._copies[0], index)
        return self._copies[index]

    def copy_to_replica(self, tree: Any, index: int) -> Any:
        """Copy a pytree from the device of replica 0 to that of replica `index`."""
        return jax.device_put(tree, self._other_devices[index - 1]) if index else tree
