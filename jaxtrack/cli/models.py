"""`jaxtrack models`."""

from jaxtrack.weights.catalog import DEFAULT_MODEL, PUBLISHED_MODELS, SHIPPED_MODELS, find_weights


def models() -> None:
    """List the names that --model accepts.

    Example: jaxtrack models
    """
    for name, summary in SHIPPED_MODELS.items():
        megabytes = find_weights(name).stat().st_size / 1e6
        label = f"{name} (default)" if name == DEFAULT_MODEL else name
        print(f"{label}  {megabytes:.1f} MB  {summary}")
    print("\nDownloaded from their authors when first used:")
    for name, model in PUBLISHED_MODELS.items():
        print(f"{name:27}{model.summary:41}{model.license}")
