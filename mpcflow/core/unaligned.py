"""Eight bytes as one word, wherever they lie. The compiler makes one instruction of each loop.

What these do can never change, so compiled loops of other modules may call them.
"""

from __future__ import annotations

import numpy as np

from mpcflow.core.jit import compiled


@compiled
def load(data: np.ndarray, at: np.uint64) -> np.uint64:
    word = np.uint64(0)
    for i in range(8):
        word |= np.uint64(data[at + np.uint64(i)]) << np.uint64(8 * i)
    return word


@compiled
def store(data: np.ndarray, at: np.uint64, word: np.uint64) -> None:
    for i in range(8):
        data[at + np.uint64(i)] = word >> np.uint64(8 * i)
