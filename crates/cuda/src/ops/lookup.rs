use super::lanes::{carve, lanes};
use super::walk::{Walk, dense_strides};
use crate::module::{launch, threads_for};
use crate::{Format, Gpu, Result, Span, Strided};

impl Gpu {
    /// Each element of `out` is that of `x`, moved by its index along an axis of this first index,
    /// length and stride. `x` has a stride of zero for that axis.
    pub fn gather(
        &self,
        shape: &[usize],
        [first, len, stride]: [usize; 3],
        x: Strided,
        indices: Strided,
        out: Span,
    ) -> Result<()> {
        out.expect_values(shape);
        if out.is_empty() {
            return Ok(());
        }
        assert!(len > 0 && indices.data.format() == Format::I64);
        let nearest = Strided {
            data: x
                .data
                .slice(0..x.data.len().saturating_sub((len - 1) * stride)),
            ..x
        };
        let out = Strided {
            data: out,
            strides: &dense_strides(shape),
        };
        self.in_pieces(
            Walk::new(shape, [nearest, indices, out].map(Some)),
            &|walk| {
                let ([x, indices, out], grid) = (walk.starts, threads_for(walk.count()));
                // SAFETY: the walk was checked with room for the last index, and none goes further.
                unsafe {
                    launch!(
                        self.module,
                        grid,
                        gather_along(
                            walk.axes(),
                            first as u64,
                            len as u64,
                            stride as u64,
                            x,
                            indices,
                            out
                        )
                    )
                }
            },
        )
    }

    /// The scratch for [`scatter_add`](Self::scatter_add) with so many indices.
    pub fn scatter_scratch(&self, indices: usize) -> usize {
        self.sort_scratch(indices).saturating_mul(2)
    }

    /// Adds `x`, `[outer, count, inner]`, into `totals`, `[outer, len, inner]`, in order. `indices`
    /// has a place for each element of `x`, or one for each of the `count`.
    pub fn scatter_add(
        &self,
        extents: [usize; 3],
        [first, len]: [usize; 2],
        [indices, x, totals]: [Span; 3],
        mut scratch: Span,
    ) -> Result<()> {
        let [outer, count, inner] = extents;
        x.expect_values(&extents);
        totals.expect_values(&[outer, len, inner]);
        if x.is_empty() {
            return Ok(());
        }
        let is_shared = indices.len() == count;
        indices.expect_whole(if is_shared { count } else { x.len() });
        assert!(len > 0 && (totals.format().is_float() || !x.format().is_float()));
        let order = carve(&mut scratch, indices.len(), Format::I64);
        let sorted = if is_shared { [1, count, 1] } else { extents };
        self.sorted_places(sorted, false, indices, order, scratch)?;
        let (grid, is_shared) = (threads_for(x.len()), u32::from(is_shared));
        // SAFETY: the lengths are checked, `order` holds places in a lane, and the kernel checks the indices.
        unsafe {
            launch!(
                self.module,
                grid,
                scatter_sorted(
                    lanes(extents),
                    first as u64,
                    len as u64,
                    is_shared,
                    indices.address,
                    order.address,
                    x.floats(),
                    totals.floats()
                )
            )
        }
    }
}
