//! Layers that shrink sequences, images and volumes.

use plimsoll_tensor::ops::{PoolWindow, Resizing, max_pool, resize, separably};
use plimsoll_tensor::{Label, Result, Sides, Size2d, Size3d, Tensor, locate_errors};

use crate::{Layer, Module};

/// The settings of a layer that has a `window`.
macro_rules! window_setters {
    ($size:ty) => {
        /// The step between windows.
        #[must_use]
        pub fn stride(mut self, stride: $size) -> Self {
            self.window.stride = stride.sides();
            self
        }

        /// How far windows reach past each edge; at most half the kernel.
        #[must_use]
        pub fn padding(mut self, padding: $size) -> Self {
            self.window.padding = padding.sides();
            self
        }

        /// Whether what fills no whole window at the far edge gets one too. By default it is left out.
        #[must_use]
        pub fn ceil_mode(mut self, rounds_up: bool) -> Self {
            self.window.rounds_up = rounds_up;
            self
        }
    };
}

macro_rules! pools {
    ($of:literal, $axes:literal, $size:ty: $max:ident($max_size:ty), $average:ident, $adaptive:ident) => {
        #[doc = concat!("The largest value in each window of ", $of, ".")]
        #[derive(Debug, Module)]
        pub struct $max {
            #[module(skip)]
            window: PoolWindow<$axes>,
            label: Label,
        }

        impl $max {
            /// Windows of this size, one beside the next, with no padding.
            pub fn new(kernel: $max_size) -> Self {
                let (window, label) = (PoolWindow::new(kernel.sides()), Label::default());
                Self { window, label }
            }

            window_setters!($max_size);
        }

        #[locate_errors]
        impl Layer for $max {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                self.label.run(stringify!($max), || {
                    separably(input, $axes, &|images, plane| max_pool(images, self.window.within(plane)))
                })
            }
        }

        #[doc = concat!("The mean of each window of ", $of, ".")]
        #[derive(Debug, Module)]
        pub struct $average {
            #[module(skip)]
            window: PoolWindow<$axes>,
            counts_padding: bool,
            label: Label,
        }

        impl $average {
            /// Windows of this size, one beside the next, with no padding.
            pub fn new(kernel: $size) -> Self {
                Self {
                    window: PoolWindow::new(kernel.sides()),
                    counts_padding: true,
                    label: Label::default(),
                }
            }

            window_setters!($size);

            /// Whether the padding counts in a mean, as zeros. By default it does.
            #[must_use]
            pub fn count_include_pad(mut self, counts: bool) -> Self {
                self.counts_padding = counts;
                self
            }
        }

        #[locate_errors]
        impl Layer for $average {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                self.label.run(stringify!($average), || {
                    separably(input, $axes, &|images, plane| {
                        let (window, counts_padding) = (self.window.within(plane), self.counts_padding);
                        resize(images, Resizing::Average { window, counts_padding })
                    })
                })
            }
        }

        #[doc = concat!("Makes ", $of, " of one size, each of whose values is the mean of those that it overlaps.")]
        #[derive(Debug, Module)]
        pub struct $adaptive {
            size: [usize; $axes],
            label: Label,
        }

        impl $adaptive {
            /// Of this size, whatever it is given. A size of 1 gives each channel's mean.
            pub fn new(size: $size) -> Self {
                let (size, label) = (size.sides(), Label::default());
                Self { size, label }
            }
        }

        #[locate_errors]
        impl Layer for $adaptive {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                self.label.run(stringify!($adaptive), || {
                    separably(input, $axes, &|images, plane| images.adaptive_avg_pool2d(plane.size(&self.size, images)))
                })
            }
        }
    };
}

pools!("sequences", 1, usize: MaxPool1d(usize), AvgPool1d, AdaptiveAvgPool1d);
pools!("images", 2, impl Size2d: MaxPool2d(usize), AvgPool2d, AdaptiveAvgPool2d);
pools!("volumes", 3, impl Size3d: MaxPool3d(impl Size3d), AvgPool3d, AdaptiveAvgPool3d);

impl MaxPool2d {
    /// Windows that are not square. Each pair is a height and a width.
    pub fn rectangular(kernel: [usize; 2], stride: [usize; 2], padding: [usize; 2]) -> Self {
        let window = PoolWindow {
            stride,
            padding,
            ..PoolWindow::new(kernel)
        };
        Self {
            window,
            ..Self::new(1)
        }
    }
}
