/// A height and a width, as `[height, width]` or as one number for both.
pub trait Size2d: Copy + sealed::Sides<2> {}

/// The same with a depth first, as `[depth, height, width]` or as one number for all.
pub trait Size3d: Copy + sealed::Sides<3> {}

impl Size2d for usize {}
impl Size2d for [usize; 2] {}
impl Size3d for usize {}
impl Size3d for [usize; 3] {}

impl<const N: usize> Sides<N> for usize {
    fn sides(self) -> [usize; N] {
        [self; N]
    }
}

impl<const N: usize> Sides<N> for [usize; N] {
    fn sides(self) -> Self {
        self
    }
}

pub use sealed::Sides;

mod sealed {
    /// A size along `N` axes.
    pub trait Sides<const N: usize> {
        /// One number for each.
        fn sides(self) -> [usize; N];
    }
}
