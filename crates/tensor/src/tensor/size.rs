/// A height and a width, as `[height, width]` or as one number for both.
pub trait Size2d: Copy + sealed::Sealed {}

impl Size2d for usize {}
impl Size2d for [usize; 2] {}

impl sealed::Sealed for usize {
    fn pair(self) -> [usize; 2] {
        [self; 2]
    }
}

impl sealed::Sealed for [usize; 2] {
    fn pair(self) -> [usize; 2] {
        self
    }
}

mod sealed {
    pub trait Sealed {
        fn pair(self) -> [usize; 2];
    }
}
