"""Bit-sliced counters: sums of many small numbers, 64 of them to a machine word.

A number's binary digits lie in separate *planes*, so that one XOR adds a digit of 64 numbers.
In a row of W bytes, column c is bit c // W of byte c % W. That order makes unpacking cheap.
"""

import numpy as np

from ssmk_spark.core.words import Array


class Counters:
    """rows x (64 * words) counters that reach 255."""

    def __init__(self, rows: int, words: int) -> None:
        self._planes = np.zeros((8, rows, words), np.uint64)
        self._waiting: list[Array | None] = [None] * 8

    def add(self, bits: Array, digit: int) -> None:
        """Add bits << digit to the first len(bits) rows. `bits` is used up.

        Addends wait in pairs, because a full adder takes two of them for the price of one carry.
        """
        while digit < 8:
            other, self._waiting[digit] = self._waiting[digit], None
            if other is None:
                self._waiting[digit] = bits
                return
            if len(other) < len(bits):
                other, bits = bits, other
            plane = self._planes[digit, : len(other)]
            carry = plane & other
            plane ^= other
            shared = plane[: len(bits)]
            carry[: len(bits)] |= np.bitwise_and(shared, bits, out=other[: len(bits)])
            shared ^= bits
            bits, digit = carry, digit + 1

    def unpack(self, out: Array) -> None:
        """Write the counts into (rows, 64 * words) uint8. The counters are used up."""
        planes = self._planes
        for digit in range(8):
            if (bits := self._waiting[digit]) is not None:
                plane = planes[digit, : len(bits)]
                self.add(plane & bits, digit + 1)
                plane ^= bits
        # Three rounds of swaps transpose each 8 x 8 matrix of (digit, bit) in place.
        for shift, mask in ((4, 0x0F), (2, 0x33), (1, 0x55)):
            for low in range(8):
                if not low & shift:
                    swap = planes[low] >> shift
                    swap ^= planes[low + shift]
                    swap &= np.uint64(mask * 0x0101010101010101)
                    planes[low + shift] ^= swap
                    swap <<= shift
                    planes[low] ^= swap
        out.view(np.uint64).reshape(len(out), 8, -1)[:] = planes.transpose(1, 0, 2)
