"""Batched products, softmax, attention, layer norms and the losses on classes."""

from .common import Cases

CASES: Cases = {}
