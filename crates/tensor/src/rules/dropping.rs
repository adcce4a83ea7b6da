//! Reductions that drop their axes, as PyTorch's do by default.

use crate::{Axis, Result, Tensor};

macro_rules! dropping {
    ($($name:ident($($setting:ident: $type:ty)?) = $keeping:ident;)*) => {$(
        #[doc = concat!("As [`", stringify!($keeping), "`](Self::", stringify!($keeping), "), but `axes` are dropped.")]
        pub fn $name(&self, axes: &[impl Axis] $(, $setting: $type)?) -> Result<Self> {
            self.$keeping(axes $(, $setting)?)?.without(axes)
        }
    )*};
}

impl Tensor {
    dropping! {
        sum_axes() = sum_over;
        mean_axes() = mean_over;
        prod_axes() = prod_over;
        max_axes() = max_over;
        min_axes() = min_over;
        var_axes(correction: usize) = var_over;
        std_axes(correction: usize) = std_over;
        norm_axes(p: f64) = norm_over;
        logsumexp_axes() = logsumexp_over;
        any_axes() = any_over;
        all_axes() = all_over;
    }

    fn without(&self, axes: &[impl Axis]) -> Result<Self> {
        let dropped = self.axes("a reduction", axes)?;
        let kept = (0..)
            .zip(self.shape())
            .filter(|(axis, _)| !dropped.contains(axis));
        self.reshape(&Vec::from_iter(kept.map(|(_, &len)| len)))
    }
}
