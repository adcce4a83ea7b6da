"""Grouped and dilated convolution, group norm, average pooling and interpolation."""

from .common import Cases

CASES: Cases = {}
