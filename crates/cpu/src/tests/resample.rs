use super::*;
use crate::{Floats, MaxPool, Upsample};

fn random_images(least_side: usize, dice: &mut Dice) -> [usize; 4] {
    let [height, width] = [(); 2].map(|()| dice.roll(least_side..=least_side + 9));
    [
        dice.roll(0..=3),
        height,
        width,
        dice.pick(&[1, 3, 16, 37, 300]),
    ]
}

/// The sample, row, column and channel of each element.
fn positions([batch, height, width, channels]: [usize; 4]) -> impl Iterator<Item = [usize; 4]> {
    (0..batch * height * width * channels).map(move |at| {
        let pixel = at / channels;
        [
            pixel / width / height,
            pixel / width % height,
            pixel % width,
            at % channels,
        ]
    })
}

fn offset(shape: [usize; 4], position: [usize; 4]) -> usize {
    (shape.iter().zip(position)).fold(0, |offset, (len, index)| offset * len + index)
}

#[test]
fn max_pooling_matches_the_reference_and_sends_ties_to_the_first() {
    let mut dice = Dice(20);
    for _ in 0..40 {
        let kernel = [dice.roll(1..=4), dice.roll(1..=4)];
        let pool = MaxPool {
            input: random_images(kernel[0].max(kernel[1]), &mut dice),
            kernel,
            stride: kernel.map(|_| dice.roll(1..=4)),
            padding: kernel.map(|side| dice.roll(0..=side / 2)),
            rounds_up: dice.roll(0..=1) == 1,
        };
        let x = Vec::from_iter(positions(pool.input).map(|_| dice.roll(0..=6) as f32 - 4.0));
        let dy = dice.values(positions(pool.output()).count());
        let (mut y, mut dx) = (Vec::new(), vec![0.0; x.len()]);
        for ([sample, row, column, channel], &dy) in positions(pool.output()).zip(&dy) {
            let inside = |window: usize, tap: usize, axis: usize| {
                let at = (window * pool.stride[axis - 1] + tap).checked_sub(pool.padding[axis - 1]);
                at.filter(|&at| at < pool.input[axis])
            };
            let taps = (0..kernel[0] * kernel[1]).filter_map(|tap| {
                let (row, column) = (
                    inside(row, tap / kernel[1], 1)?,
                    inside(column, tap % kernel[1], 2)?,
                );
                Some(offset(pool.input, [sample, row, column, channel]))
            });
            let best = taps
                .reduce(|best, at| if x[at] > x[best] { at } else { best })
                .unwrap();
            y.push(f64::from(x[best]));
            dx[best] += f64::from(dy);
        }
        let (x, dy) = (Floats::F32(&x), Floats::F32(&dy));
        verify(
            pool,
            &y,
            |_| 0,
            |cpu, y, _| cpu.max_pool(&pool, x, y.into()),
        );
        verify(
            pool,
            &dx,
            |_| 0,
            |cpu, dx, _| cpu.max_pool_gradient(&pool, x, dy, dx.into()),
        );
    }
}

#[test]
fn upsampling_matches_the_reference() {
    let mut dice = Dice(21);
    for _ in 0..20 {
        let up = Upsample {
            input: random_images(1, &mut dice),
            scale: dice.roll(1..=3),
        };
        let [x, large] = [up.input, up.output()].map(|shape| dice.values(positions(shape).count()));
        let adds = dice.pick(&[false, true]);
        let (mut y, mut dx) = (Vec::new(), vec![0.0; x.len()]);
        for ([sample, row, column, channel], &large) in positions(up.output()).zip(&large) {
            let source = offset(
                up.input,
                [sample, row / up.scale, column / up.scale, channel],
            );
            y.push(f64::from(x[source]) + if adds { f64::from(large) } else { 0.0 });
            dx[source] += f64::from(large);
        }
        let (x, large) = (Floats::F32(&x), Floats::F32(&large));
        verify(
            up,
            &y,
            |_| 0,
            |cpu, y, _| cpu.upsample(&up, x, adds.then_some(large), y.into()),
        );
        verify(
            up,
            &dx,
            |_| 0,
            |cpu, dx, _| cpu.upsample_gradient(&up, large, dx.into()),
        );
    }
}
