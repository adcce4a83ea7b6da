//! The micro-kernels. Each takes a vector of channels through all the runs of a tile, and loads a pixel
//! once for all the taps that use it.

use super::{
    WINDOWS,
    ahead::Ahead,
    run::{MAX_TAPS, Run},
};
use crate::simd::{Element, Vector};

/// What a kernel works on.
#[derive(Clone, Copy)]
pub struct Tile {
    pub channels: usize,
    /// The weights or their gradient, as `[vector of channels, tap, lane]`.
    pub weights: *mut f32,
    pub taps: usize,
    /// The windows' sums or their gradients, which lie `pitch` apart and are whole vectors long.
    pub windows: *mut f32,
    pub pitch: usize,
    /// Those of a later tile, in the image that they belong to.
    pub ahead: Option<Ahead>,
}

/// # Safety
/// Every pixel of the runs has the tile's channels, the runs' taps are among its own, and no other task uses
/// what the kernel writes.
pub type Kernel = unsafe fn(&Tile, &[Run], Option<&[f32]>);

/// A way to use each product of a run.
trait Pass<V> {
    /// What is held in registers for a tap.
    unsafe fn begin(&self, weight: *mut f32) -> V;
    fn add(&mut self, window: usize, tap: &mut V, pixel: V);
    unsafe fn end(&self, _weight: *mut f32, _tap: V) {}
}

struct Sums<V>([V; WINDOWS]);

impl<V: Vector> Pass<V> for Sums<V> {
    #[inline(always)]
    unsafe fn begin(&self, weight: *mut f32) -> V {
        // SAFETY: the caller names a vector of the weights.
        unsafe { V::load(weight) }
    }

    #[inline(always)]
    fn add(&mut self, window: usize, tap: &mut V, pixel: V) {
        self.0[window] = pixel.mul_add(*tap, self.0[window]);
    }
}

struct Gradients<V>([V; WINDOWS]);

impl<V: Vector> Pass<V> for Gradients<V> {
    #[inline(always)]
    unsafe fn begin(&self, _: *mut f32) -> V {
        V::splat(0.0)
    }

    #[inline(always)]
    fn add(&mut self, window: usize, tap: &mut V, pixel: V) {
        *tap = pixel.mul_add(self.0[window], *tap);
    }

    #[inline(always)]
    unsafe fn end(&self, weight: *mut f32, tap: V) {
        // SAFETY: the caller names a vector of the gradient.
        unsafe { V::load(weight).add(tap).store(weight) }
    }
}

/// Adds the runs to the windows' sums, which start from `bias` if it is given.
///
/// # Safety
/// As for [`Kernel`].
pub unsafe fn slide<V: Vector, E: Element>(tile: &Tile, runs: &[Run], bias: Option<&[f32]>) {
    let tile = *tile;
    V::enter(
        // SAFETY: the caller's promise.
        #[inline(always)]
        || unsafe {
            for channel in (0..tile.channels).step_by(V::LANES) {
                let mut sums = Sums(match bias {
                    Some(bias) => {
                        [f32::load_first::<V>(
                            bias[channel..].as_ptr(),
                            V::LANES.min(tile.channels - channel),
                        ); WINDOWS]
                    }
                    None => tile.load(channel),
                });
                tile.take::<V, E>(runs, channel, &mut sums);
                for (window, sum) in sums.0.into_iter().enumerate() {
                    sum.store(tile.windows.add(window * tile.pitch + channel));
                }
            }
        },
    );
}

/// Adds the runs, times the windows' gradients, to the gradient of the weights.
///
/// # Safety
/// As for [`Kernel`].
pub unsafe fn gather<V: Vector, E: Element>(tile: &Tile, runs: &[Run], _: Option<&[f32]>) {
    let tile = *tile;
    V::enter(
        // SAFETY: the caller's promise.
        #[inline(always)]
        || unsafe {
            for channel in (0..tile.channels).step_by(V::LANES) {
                tile.take::<V, E>(runs, channel, &mut Gradients(tile.load(channel)));
            }
        },
    );
}

impl Tile {
    #[inline(always)]
    unsafe fn load<V: Vector>(&self, channel: usize) -> [V; WINDOWS] {
        let mut windows = [V::splat(0.0); WINDOWS];
        for (window, vector) in windows.iter_mut().enumerate() {
            // SAFETY: each window has whole vectors.
            *vector = unsafe { V::load(self.windows.add(window * self.pitch + channel)) };
        }
        windows
    }

    #[inline(always)]
    unsafe fn take<V: Vector, E: Element>(
        &self,
        runs: &[Run],
        channel: usize,
        pass: &mut impl Pass<V>,
    ) {
        let (weights, lanes) = (
            self.weights.wrapping_add(channel * self.taps),
            V::LANES.min(self.channels - channel),
        );
        self.ahead.inspect(|ahead| ahead.fetch_share::<V>(channel));
        for run in runs {
            let weight = |tap: usize| {
                weights.wrapping_offset(
                    (run.first as isize + tap as isize * run.step) * V::LANES as isize,
                )
            };
            let pixel = |at: usize| run.pixels[at].cast::<E>().wrapping_add(channel);
            run.ahead.inspect(|ahead| ahead.fetch_share::<V>(channel));
            // SAFETY: the kernel's caller vouches for the pixels and the taps.
            unsafe {
                match run.taps {
                    taps if lanes < V::LANES => {
                        for tap in 0..taps {
                            let mut held = pass.begin(weight(tap));
                            for window in 0..WINDOWS {
                                pass.add(
                                    window,
                                    &mut held,
                                    E::load_first(pixel(window + tap), lanes),
                                );
                            }
                            pass.end(weight(tap), held);
                        }
                    }
                    1 => take_taps::<V, E, 1>(pass, pixel, weight),
                    2 => take_taps::<V, E, 2>(pass, pixel, weight),
                    3 => take_taps::<V, E, 3>(pass, pixel, weight),
                    4 => take_taps::<V, E, 4>(pass, pixel, weight),
                    _ => take_taps::<V, E, MAX_TAPS>(pass, pixel, weight),
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn take_taps<V: Vector, E: Element, const TAPS: usize>(
    pass: &mut impl Pass<V>,
    pixel: impl Fn(usize) -> *const E,
    weight: impl Fn(usize) -> *mut f32,
) {
    let mut held = [V::splat(0.0); TAPS];
    // The compiler will not unroll so long a loop, and only then do the sums stay in registers.
    macro_rules! take_pixels {
        ($($at:literal)*) => {$(
            if $at < WINDOWS + TAPS - 1 {
                let value = E::load::<V>(pixel($at));
                for (tap, held) in held.iter_mut().enumerate() {
                    if (tap..tap + WINDOWS).contains(&$at) {
                        pass.add($at - tap, held, value);
                    }
                }
            }
        )*};
    }
    // SAFETY: the caller vouches for whole vectors.
    unsafe {
        for (tap, held) in held.iter_mut().enumerate() {
            *held = pass.begin(weight(tap));
        }
        const { assert!(WINDOWS + TAPS - 1 <= 14) };
        take_pixels!(0 1 2 3 4 5 6 7 8 9 10 11 12 13);
        for (tap, held) in held.into_iter().enumerate() {
            pass.end(weight(tap), held);
        }
    }
}
