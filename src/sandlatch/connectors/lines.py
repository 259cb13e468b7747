"""The number of the line at an offset. Only a reject needs one, so nothing is counted until then."""

import os

_BLOCK_BYTES = 64 * 2**10


class LineNumbers:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._at_blocks = [1]

    def at(self, offset: int) -> int:
        block, rest = divmod(offset, _BLOCK_BYTES)
        while len(self._at_blocks) <= block:
            self._at_blocks.append(self._at_blocks[-1] + self._breaks(len(self._at_blocks) - 1, _BLOCK_BYTES))
        return self._at_blocks[block] + self._breaks(block, rest)

    def _breaks(self, block: int, size: int) -> int:
        return os.pread(self._descriptor, size, block * _BLOCK_BYTES).count(b"\n")
