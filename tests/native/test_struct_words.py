"""What Python writes to a struct is what its words hold."""

import numpy as np

from dtree.native.machine import data_address
from dtree.native.struct import Ints, Struct


class Some(Struct):
    items: Ints
    n: int
    share: float
    is_on: bool


def test_the_address_of_any_array():
    matrix = np.arange(12.0).reshape(3, 4)
    views = matrix, matrix.T[1], matrix[::-1], matrix[:0], np.frombuffer(b"12345678", np.uint8)[3:]
    for view in (*views, np.ma.array(matrix)[1:]):
        assert data_address(view) == view.ctypes.data


def test_a_replaced_struct_shares_arrays_and_no_numbers():
    first = Some(items=[1, 2], n=np.int32(-3), share=np.float32(0.5), is_on=np.True_)
    second = first.replace(n=2**62)
    second.share = 2
    assert second.items is first.items
    assert (first.n, first.share, first.is_on) == (-3, 0.5, True)
    assert (second.n, second.share, second.is_on) == (2**62, 2.0, True)
