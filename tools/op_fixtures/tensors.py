"""Elementwise maths, comparisons, reductions and indexing."""

from .common import Cases

CASES: Cases = {}
