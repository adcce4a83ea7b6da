//! Elementwise functions of up to two strided inputs, all floating-point.

use crate::{
    Cpu, Floats, FloatsMut, Formula, Function, Strided, check,
    floats::{SharedFloats, Start},
    pool::blocks,
    simd::vectorised,
    strided::{BLOCK, Layout, Reader},
};

/// The elements of a tiny tensor.
const FEW: usize = 64;

/// Combines a block of each input into a block of the output, with room for two more to work in.
type BlockKernel<'a> = &'a (dyn Fn([&[f32]; 2], FloatsMut, &mut [f32]) + Sync);

impl Cpu {
    /// Sets every element of `out` to `value`.
    pub fn fill(&self, value: f32, out: &mut [f32]) {
        self.pool.chunks(out, 1, &|_, out| out.fill(value));
    }

    /// `out = formula(inputs)`, over a `shape` of up to eight axes.
    pub fn map(
        &self,
        formula: Formula,
        shape: &[usize],
        inputs: &[Strided<Floats>],
        out: FloatsMut,
    ) {
        self.blockwise(formula, shape, inputs, out, &|[a, b], mut out, buffer| {
            out.write(buffer, |out| self.in_f32(formula, [a, b, &[]], out));
        });
    }

    /// As [`map`](Self::map), where `target` is dense, and is also the input at this `place`.
    pub fn map_in_place(
        &self,
        formula: Formula,
        shape: &[usize],
        others: &[Strided<Floats>],
        place: usize,
        target: FloatsMut,
    ) {
        self.blockwise(
            formula,
            shape,
            others,
            target,
            &|[other, _], mut target, buffer| {
                // Backward passes are full of sums, which need no copy.
                if formula == Function::add.into() {
                    return target.update(buffer, |sums| {
                        vectorised!(self, sums.iter_mut().zip(other).for_each(|(a, b)| *a += b))
                    });
                }
                let (before, buffer) = buffer.split_at_mut(target.len());
                target.as_floats().widen(before);
                let mut inputs = [other; 3];
                inputs[place] = before;
                target.write(buffer, |out| self.in_f32(formula, inputs, out));
            },
        );
    }

    /// Copies `x` into the window of `out` that `out_strides` describes, and leaves the rest alone.
    ///
    /// Panics unless the strides are those of a slice or permutation of a dense array.
    pub fn place(
        &self,
        shape: &[usize],
        x: Strided<Floats>,
        out: FloatsMut,
        out_strides: &[usize],
    ) {
        let (x, window) = (
            Reader::new(shape, x),
            Layout::new(out.len(), shape, out_strides),
        );
        let len = check::elements(shape);
        assert!(
            len == 0 || window.is_window(),
            "shape {shape:?} with strides {out_strides:?} overlaps itself"
        );
        let (out, step) = (SharedFloats::new(out), window.step());
        self.pool.ranges(len, x.weight(), &|range| {
            let mut buffer = [0.0; BLOCK];
            for block in blocks(range, BLOCK) {
                let values = x.read(block.start, block.len(), &mut buffer);
                window.runs(block, |offset, place| {
                    let from = &values[place];
                    let spaced = (offset..).step_by(step).zip(from);
                    // SAFETY: the window is inside `out`, and no two positions share an element.
                    unsafe {
                        match (step, out.start()) {
                            (1, _) => out.slice(offset..offset + from.len()).narrow(from),
                            (_, Start::F32(to)) => spaced.for_each(|(at, &x)| *to.add(at) = x),
                            _ => spaced.for_each(|(at, &x)| out.slice(at..at + 1).fill(x)),
                        }
                    }
                });
            }
        });
    }

    fn blockwise(
        &self,
        formula: Formula,
        shape: &[usize],
        inputs: &[Strided<Floats>],
        out: FloatsMut,
        kernel: BlockKernel,
    ) {
        check::length("the output", out.len(), shape);
        match *inputs {
            [] => self.over_blocks(formula, &[], out, kernel),
            [a] => self.over_blocks(formula, &[Reader::new(shape, a)], out, kernel),
            [a, b] => self.over_blocks(
                formula,
                &[Reader::new(shape, a), Reader::new(shape, b)],
                out,
                kernel,
            ),
            _ => panic!("too many inputs"),
        }
    }

    fn over_blocks(
        &self,
        formula: Formula,
        readers: &[Reader],
        out: FloatsMut,
        kernel: BlockKernel,
    ) {
        let weight =
            (readers.iter().map(Reader::weight)).fold(formula.function.cost() as usize, usize::max);
        let (len, out) = (out.len(), SharedFloats::new(out));
        let run = |range, mut buffers: [&mut [f32]; 2], out_buffer: &mut [f32]| {
            for place in blocks(range, BLOCK) {
                let mut blocks = [&[][..]; 2];
                for ((block, reader), buffer) in blocks.iter_mut().zip(readers).zip(&mut buffers) {
                    *block = reader.read(place.start, place.len(), buffer);
                }
                // SAFETY: the blocks are disjoint.
                kernel(blocks, unsafe { out.slice(place) }, out_buffer);
            }
        };
        // Clearing whole blocks would take longer than all the rest of a tiny op.
        if len <= FEW {
            let mut buffers = [[0.0; FEW]; 2];
            return run(
                0..len,
                buffers.each_mut().map(|buffer| &mut buffer[..]),
                &mut [0.0; 2 * FEW],
            );
        }
        self.pool.ranges(len, weight, &|range| {
            let mut buffers = [[0.0; BLOCK]; 2];
            run(
                range,
                buffers.each_mut().map(|buffer| &mut buffer[..]),
                &mut [0.0; 2 * BLOCK],
            );
        });
    }
}
