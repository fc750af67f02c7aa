"""Random streams. Each phase of a run has its own, so no episode serves two purposes."""

from enum import IntEnum

import jax
import numpy as np

from tailguard.core.protocols import Array

_NO_WORDS = np.zeros(2, np.uint32)


class Phase(IntEnum):
    WEIGHTS = 0
    TRAINING = 1
    CALIBRATION = 2
    CERTIFICATION = 3
    EVALUATION = 4


def stream(seed: int, phase: Phase, *place: int) -> np.ndarray:
    """Two words that seed the stream at `place` within a phase."""
    return np.random.SeedSequence(seed, spawn_key=(phase, *place)).generate_state(2)


def make_key(words: Array = _NO_WORDS) -> Array:
    """Keys from pairs of words. With none, a key for tracing shapes."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def to_normal(words: Array) -> Array:
    """Standard normal numbers from random words.

    Each call of JAX's generator is slow to compile, so an iteration draws all its words in one.
    """
    return np.float32(2**0.5) * jax.lax.erf_inv(((words >> 9).astype(np.float32) + 0.5) * 2.0**-22 - 1)
