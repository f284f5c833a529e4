"""Splits a sweep into a sample for `make test`, and the rest for `make test-long`."""

import pytest


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def sampled(cases, every):
    """The first case and each `every`-th after it are the sample. A tuple holds the values of several parameters."""
    rows = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [long(*row) if number % every else pytest.param(*row) for number, row in enumerate(rows)]


def strides(sample):
    """Gives a test a `stride`: `sample`, and 1. A prime does not fall in step with the fields of a file."""
    return pytest.mark.parametrize("stride", [sample, long(1)])
