"""A binary heap in arrays that the caller owns, so that many short searches allocate nothing."""

from typing import NamedTuple

from umaxent_bench.kernels.extensions.jit import inlined
from umaxent_bench.kernels.types import Floats, Integers


class Heap(NamedTuple):
    """The least key is first. Each function takes the number of entries, and returns the new one."""

    keys: Floats
    items: Integers


@inlined
def push(heap: Heap, size: int, key: float, item: int) -> int:
    place = size
    while place and heap.keys[(place - 1) >> 1] > key:
        heap.keys[place] = heap.keys[(place - 1) >> 1]
        heap.items[place] = heap.items[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap.keys[place] = key
    heap.items[place] = item
    return size + 1


@inlined
def pop(heap: Heap, size: int) -> int:
    size -= 1
    key = heap.keys[size]
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and heap.keys[child + 1] < heap.keys[child]:
            child += 1
        if heap.keys[child] >= key:
            break
        heap.keys[place] = heap.keys[child]
        heap.items[place] = heap.items[child]
        place = child
    heap.keys[place] = key
    heap.items[place] = heap.items[size]
    return size
