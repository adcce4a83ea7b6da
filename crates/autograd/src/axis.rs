use plimsoll_tensor::{Error, Result};

/// The number of an axis. A negative one counts from the end, so -1 is the last.
pub trait Axis: Copy + sealed::Number {
    /// Its place among so many axes.
    #[doc(hidden)]
    fn among(self, axes: usize) -> Result<usize> {
        place(self.widened(), axes)
    }
}

fn place(axis: i128, axes: usize) -> Result<usize> {
    let from_start = if axis < 0 { axis + axes as i128 } else { axis };
    (usize::try_from(from_start).ok())
        .filter(|&place| place < axes)
        .ok_or_else(|| Error::Shape(format!("there is no axis {axis} among {axes}")))
}

mod sealed {
    pub trait Number {
        fn widened(self) -> i128;
    }
}

macro_rules! axes {
    ($($number:ty),*) => {$(
        impl Axis for $number {}

        impl sealed::Number for $number {
            fn widened(self) -> i128 {
                self as i128
            }
        }
    )*};
}

axes!(usize, i32, isize);
