"""Both of CLIP's encoders on its published weights, which `make clip` downloads."""

from pathlib import Path

import cv2
import jax
import numpy as np
import pytest
import skimage.data
from huggingface_hub import try_to_load_from_cache
from numpy.testing import assert_allclose

from jaxtrack.layers.language import ClipConfig
from jaxtrack.ops.correlation import unit
from jaxtrack.weights.clip import CLIP_FILE_NAME, CLIP_REPOSITORY, read_clip
from jaxtrack.weights.clip_tokens import TOKENIZER_FILE_NAME, embed_prompts

is_cached = all(
    isinstance(try_to_load_from_cache(CLIP_REPOSITORY, name), str)
    for name in (CLIP_FILE_NAME, TOKENIZER_FILE_NAME)
)
pytestmark = pytest.mark.skipif(not is_cached, reason="CLIP is not downloaded: run make clip")


@pytest.fixture(scope="module")
def encoders():
    """Functions that embed one image, and a list of prompts."""
    params = read_clip()
    encode_images = jax.jit(ClipConfig().build_image_encoder().apply)
    encode_tokens = jax.jit(ClipConfig().build_text_encoder().apply)

    def embed_image(image):
        return encode_images({"params": params["image"]}, np.float32(image)[None])[0, 0]

    def embed_texts(prompts):
        outputs = [
            encode_tokens({"params": params["text"]}, tokens[None]) for tokens in embed_prompts(prompts)
        ]
        return np.stack([output[0, -1] for output in outputs])

    return embed_image, embed_texts


def test_embeddings_match_open_clip(encoders):
    """The file holds OpenCLIP's outputs for these inputs, in float32 and with its own tokenizer."""
    embed_image, embed_texts = encoders
    expected, (y, x) = np.load(Path(__file__).with_name("open-clip.npz")), np.mgrid[:224, :224]
    image = np.stack([x * y // 97 % 256, (3 * x + y) % 256, 255 * ((x // 28 + y // 16) % 2)], -1)
    assert_allclose(embed_image(image), expected["image"], atol=1e-4)
    assert_allclose(
        embed_texts(["a photo of a cat", "A sitting cat with gray & white fur, café!"]),
        expected["text"],
        atol=1e-4,
    )


def test_photographs_match_their_captions(encoders):
    embed_image, embed_texts = encoders
    captions = {"chelsea": "a cat", "coffee": "a cup", "rocket": "a rocket", "astronaut": "an astronaut"}
    images = [
        cv2.resize(getattr(skimage.data, name)(), (224, 224), interpolation=cv2.INTER_AREA)
        for name in captions
    ]
    texts = unit(jax.numpy.array(embed_texts([f"a photo of {caption}" for caption in captions.values()])))
    similarity = np.stack([texts @ unit(embed_image(image)) for image in images])
    assert similarity.argmax(0).tolist() == similarity.argmax(1).tolist() == [0, 1, 2, 3]
