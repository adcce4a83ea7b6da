"""Grouped and dilated convolution, group norm, average pooling and interpolation."""

from functools import partial

from torch.nn import functional as F

from .basic import reflected
from .common import IMAGES, ODD, Cases, Shapes

WIDE: Shapes = [[2, 8, 5, 7]]

bilinear = partial(F.interpolate, mode="bilinear")
batch_norm = partial(F.batch_norm, running_mean=None, running_var=None, training=True)

# fmt: off
CASES: Cases = {
    "conv_depthwise": ([[2, 9, 5, 7], [9, 1, 3, 3], [9]], lambda x, w, b: F.conv2d(x, w, b, (2, 1), 1, 1, 9)),
    "conv_depth_multiplier": ([[1, 3, 5, 4], [6, 1, 3, 2]], lambda x, w: F.conv2d(x, w, None, 1, (1, 0), 1, 3)),
    "conv_grouped": ([[2, 6, 5, 4], [4, 3, 3, 3], [4]], lambda x, w, b: F.conv2d(reflected(x, 2, 1), w, b, 1, 0, (2, 1), 2)),
    "conv_dilated": ([[2, 3, 9, 11], [5, 3, 3, 2], [5]], lambda x, w, b: F.conv2d(x, w, b, 2, (2, 1), (2, 3))),
    "conv_transpose_grouped": ([[2, 4, 3, 5], [4, 3, 3, 2], [6]], lambda x, w, b: F.conv_transpose2d(x, w, b, (2, 1), (1, 0), (1, 2), 2, (1, 3))),
    "conv1d": ([[2, 4, 13], [6, 2, 3], [6]], lambda x, w, b: F.conv1d(x, w, b, 2, 3, 3, 2)),
    "conv_transpose1d": ([[2, 3, 5], [3, 2, 4], [2]], lambda x, w, b: F.conv_transpose1d(x, w, b, 2, 1, 1)),
    "group_norm": ([[3, 12, 5, 3], [12], [12]], lambda x, w, b: F.group_norm(x + 3, 4, w, b)),
    "group_norm_of_sequences": (ODD, lambda x: F.group_norm(x, 1, eps=0.1)),
    "group_norm_of_rows": ([[3, 10], [10]], lambda x, w: F.group_norm(x, 2) * w),
    "batch_norm1d": (ODD, batch_norm),
    "batch_norm1d_of_rows": ([[7, 5]], batch_norm),
    "avg_pool": (WIDE, lambda x: F.avg_pool2d(x, 2)),
    "avg_pool_overlapping": (IMAGES, lambda x: F.avg_pool2d(x, (3, 2), (2, 1), 1)),
    "avg_pool_without_padding": (WIDE, lambda x: F.avg_pool2d(x, 3, (1, 4), 1, count_include_pad=False)),
    "adaptive_avg_pool": (IMAGES, lambda x: F.adaptive_avg_pool2d(x, (3, 5))),
    "global_avg_pool": (WIDE, lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1)),
    "bilinear": (IMAGES, lambda x: bilinear(x, scale_factor=2)),
    "bilinear_from_corners": ([[1, 4, 3, 2]], lambda x: bilinear(x, scale_factor=3, align_corners=True)),
    "bilinear_to_size": (WIDE, lambda x: bilinear(x, (8, 2))),
    "bilinear_to_one_row": (IMAGES, lambda x: bilinear(x, (1, 7), align_corners=True)),
    "bilinear_from_one_pixel": ([[2, 3, 1, 1]], lambda x: bilinear(x, (2, 3))),
}
