"""JAX's persistent compilation cache, which lets later processes skip compilation."""

import jax

from jaxtrack.files import get_cache_directory


def use_compilation_cache() -> None:
    """Enable the cache, unless the user set its directory. Importing jaxtrack does not call this."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    directory = get_cache_directory()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds executable code.
    except OSError:
        return  # With a read-only home directory, every process compiles.
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
