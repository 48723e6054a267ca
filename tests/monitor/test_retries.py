"""A `__getitem__` that goes on to another index is noticed, and no other kind is."""

import sys
from functools import partial, wraps

import pytest

from ctcaudit.monitor.naming.retries import RetryTracer

pytestmark = pytest.mark.skipif(sys.gettrace() is not None, reason="another tracer is running")


class Base:
    """Sample 2 cannot be loaded, unless the way of loading does not go through `load`."""

    rows = order = list(range(9))  # noqa: RUF012

    def load(self, index):
        if index == 2:
            raise OSError
        return self.rows[index]

    def __getitem__(self, index):
        return self.load(index)


class Reassigning(Base):
    def __getitem__(self, index):
        for _ in range(5):
            try:
                return self.load(index)
            except OSError:
                index = 7
        return None


class Copying(Base):
    def __getitem__(self, index):
        current = index
        while self.rows[current] == 2:
            current += 1
        return self.rows[current]


class Offsetting(Base):
    def __getitem__(self, index):
        for attempt in range(5):
            other = (index + attempt) % 9
            if self.rows[other] != 2:
                return self.rows[other]
        return None


class Ranging(Base):
    def __getitem__(self, index):
        for other in range(index, 9):
            if (item := self.rows[other]) != 2:
                return item
        return None


class Adding(Base):
    def __getitem__(self, index):
        for attempt in range(5):
            try:
                return super().__getitem__(index + attempt)
            except OSError:
                pass
        return None


class FallingBack(Base):
    def __getitem__(self, index):
        try:
            return self.load(index)
        except OSError:
            return self.load(0)


class Wrapping:
    inner = Base()

    def __getitem__(self, index):
        try:
            return self.inner[index]
        except OSError:
            return self.inner[index + 1]


class Delegating(Base):
    def __getitem__(self, index):
        return self.fetch(index)

    def fetch(self, n):
        if n == 2:
            n -= 1
        return self.rows[n]


def with_retries(method):
    @wraps(method)
    def retrying(dataset, n):
        while True:
            try:
                return method(dataset, n)
            except OSError:
                n += 1

    return retrying


class Decorated(Base):
    __getitem__ = with_retries(Base.__getitem__)


LOOPING = Reassigning, Copying, Offsetting, Ranging, Adding, Decorated


@pytest.mark.parametrize("kind", [*LOOPING, FallingBack, Wrapping, Delegating])
def test_only_the_item_that_was_replaced_is_noticed(kind):
    tracer = RetryTracer(kind)
    for index in range(5):
        item, has_retried = tracer.call(partial(kind().__getitem__, index))
        assert has_retried == (item != index) == (index == 2)
    assert sys.gettrace() is None


class Renumbering(Base):
    def __getitem__(self, index):
        index += 1
        if self.order:
            index = self.order[index]
        if index > 3:
            index = index % 3
        for part in [0], self.rows:
            if index < len(part):
                return part[index]
            index -= len(part)
        return None


class Slicing(Base):
    def __getitem__(self, index):
        start, stop = self.rows[index], self.rows[index + 1]
        try:
            ids = [self.order[each] for each in range(start, stop)]
            return self.load(index), ids
        except OSError:
            return self.rows[index], []


@pytest.mark.parametrize("kind", [Base, Renumbering, Slicing])
def test_other_uses_of_the_index_are_no_retry(kind):
    tracer = RetryTracer(kind)
    assert not any(tracer.call(partial(kind().__getitem__, n))[1] for n in (0, 1, 3, 4, 5))
