"""Conditions under which tests skip."""

import sys

import pytest

LACKS_TENSORFLOW = sys.version_info >= (3, 15)
TENSORFLOW_REASON = "the extra `data` needs TensorFlow, which has no build for Python 3.15"
needs_tensorflow = pytest.mark.skipif(LACKS_TENSORFLOW, reason=TENSORFLOW_REASON)
