"""Converts text to CLIP's token embeddings. It requires the extra `clip`."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors
from jaxtyping import Float32

from jaxtrack.config import check_range, require
from jaxtrack.extras import import_extra
from jaxtrack.layers.clip_text import MAX_PROMPT_TOKENS
from jaxtrack.weights.clip import CLIP_REPOSITORY, find_clip
from jaxtrack.weights.download import HubFile, fetch_file

TOKENIZER_FILE_NAME = "tokenizer.json"


def embed_prompts(prompts: Sequence[str], source: str = CLIP_REPOSITORY) -> list[Float32[np.ndarray, "_ D"]]:
    """Return each prompt's token embeddings for `ClipTextEncoder`, which adds the start and end tokens.

    If `source` is a local file, `TOKENIZER_FILE_NAME` must be in the same directory.
    """
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It warns that PyTorch is missing.
    transformers = import_extra("transformers", "clip")
    weights_path = find_clip(source)
    tokenizer_path = Path(source).with_name(TOKENIZER_FILE_NAME)
    if source == CLIP_REPOSITORY:
        tokenizer_path = fetch_file(
            HubFile(CLIP_REPOSITORY, TOKENIZER_FILE_NAME), "put it beside a local copy of CLIP's weights"
        )
    require(
        tokenizer_path.is_file(),
        f"There is no {tokenizer_path}: download it from huggingface.co/{CLIP_REPOSITORY}.",
    )
    tokenizer = transformers.CLIPTokenizer.from_pretrained(tokenizer_path.parent)
    token_ids = tokenizer(list(prompts), add_special_tokens=False)["input_ids"]
    check_range("A prompt's token count", max(map(len, token_ids)), maximum=MAX_PROMPT_TOKENS)
    with safetensors.safe_open(weights_path, "numpy") as file:
        table = file.get_tensor("token_embedding.weight")
    return [table[ids].astype(np.float32) for ids in token_ids]
