"""Bit-sliced counters: sums of many small numbers, 64 of them to a machine word.

A number's binary digits lie in separate *planes*, so that one XOR adds a digit of 64 numbers.
In a row of W bytes, column c is bit c // W of byte c % W. That order makes unpacking cheap.
"""

import numpy as np

from ssmk_spark.core.words import Array
from ssmk_spark.kernels.strings.scratch import Scratch

DIGITS = 8
_HALF = DIGITS // 2
EVERY_BYTE = 0x0101010101010101


class Counters:
    """rows x (64 * words) counters in the given planes, (DIGITS, rows, words) uint64. No sum may exceed `largest`."""

    def __init__(self, planes: Array, largest: int, scratch: Scratch) -> None:
        self._planes = planes
        self._digits = largest.bit_length()
        planes[: DIGITS if self._digits > _HALF else _HALF].view(np.uint8).fill(0)
        self._odd, self._spare, *self._idle = scratch.empty("addends", (DIGITS + 1, *planes.shape[1:]), np.uint64)
        self._waiting: dict[int, tuple[Array, int]] = {}  # for a digit: an addend, and how many rows it has

    def add(self, scores: Array, tails: Array, bitsets: Array, whole: Array) -> None:
        """Add scores[:, tails] and bitsets[whole] to the first len(tails) rows, no more than in the call before.

        scores is (2, tails, words): 0 to 3 in binary. A bit of bitsets[whole] is set only where the score is 3.
        """
        rows = len(tails)
        buffer = self._idle.pop()
        carry, odd, spare, lowest = buffer[:rows], self._odd[:rows], self._spare[:rows], self._planes[0, :rows]
        scores[0].take(tails, axis=0, out=odd, mode="clip")
        bitsets.take(whole, axis=0, out=carry, mode="clip")
        odd ^= carry  # 3 + 1 is even, and always carries
        carry |= np.bitwise_and(lowest, odd, out=spare)
        lowest ^= odd
        _full_adder(self._planes[1, :rows], carry, scores[1].take(tails, axis=0, out=spare, mode="clip"))
        self._carry(buffer, rows, 2)

    def _carry(self, bits: Array, rows: int, digit: int) -> None:
        """Addends wait in pairs, because a full adder takes two of them for the price of one carry."""
        while digit in self._waiting:
            earlier, earlier_rows = self._waiting.pop(digit)
            if rows < earlier_rows:
                bits[rows:earlier_rows] = 0
            _full_adder(self._planes[digit, :earlier_rows], earlier[:earlier_rows], bits[:earlier_rows])
            self._idle.append(bits)
            bits, rows, digit = earlier, earlier_rows, digit + 1
        if digit < self._digits:
            self._waiting[digit] = bits, rows
        else:
            self._idle.append(bits)

    def unpack(self) -> None:
        """Turn the planes into counts: byte b of a row of plane p becomes the count of column p * W + b."""
        for digit in range(self._digits):
            if digit in self._waiting:
                bits, rows = self._waiting.pop(digit)
                plane, addend = self._planes[digit, :rows], bits[:rows]
                plane ^= addend
                addend |= plane
                addend ^= plane
                self._carry(bits, rows, digit + 1)
        # Three rounds of swaps transpose each 8 x 8 matrix of (digit, bit). Empty planes need none among themselves.
        low, high = self._planes[:_HALF], self._planes[_HALF:]
        used = self._planes if self._digits > _HALF else low
        self._swap(used, 1, 0b01010101)
        self._swap(used, 2, 0b00110011)
        if used is low:
            np.right_shift(low, _HALF, out=high)
            self._planes &= np.uint64(0b00001111 * EVERY_BYTE)
        else:
            self._swap(used, _HALF, 0b00001111)

    def _swap(self, planes: Array, distance: int, mask: int) -> None:
        """Exchange the bits outside the mask with the bits inside it of the plane this much higher."""
        differing = self._spare
        for digit in range(len(planes)):
            if not digit & distance:
                low, high = planes[digit], planes[digit + distance]
                np.right_shift(low, distance, out=differing)
                differing ^= high
                differing &= np.uint64(mask * EVERY_BYTE)
                high ^= differing
                differing <<= distance
                low ^= differing


def _full_adder(total: Array, first: Array, second: Array) -> None:
    """Add two bits to `total`, and leave the carry in `first`."""
    second ^= first
    first ^= total
    total ^= second
    first |= second  # set unless all three bits were equal
    first ^= total
