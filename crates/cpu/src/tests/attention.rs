use super::*;
use crate::{Attention, AttentionInputs, Causal, Strided};

/// Causal attention in `f64`, and its gradients, all lying as `[length, heads, width]`.
fn reference(of: &Attention, [q, k, v, dy]: &[Vec<f32>; 4]) -> Vec<f64> {
    let [mut dq, mut dk, mut dv, mut y] = [q, k, v, dy].map(|like| vec![0.0; like.len()]);
    for (query, head) in (0..of.queries * of.heads).map(|at| (at / of.heads, at % of.heads)) {
        let place = |row: usize, at: usize| (row * of.heads + head) * of.width + at;
        let dots = |a: &[f32], b: &[f32]| {
            let term = |key, at| f64::from(a[place(query, at)]) * f64::from(b[place(key, at)]);
            Vec::from_iter((0..=query).map(|key| (0..of.width).map(|at| term(key, at)).sum::<f64>()))
        };
        let (powers, slopes) = (Vec::from_iter(dots(q, k).into_iter().map(f64::exp)), dots(dy, v));
        let sum: f64 = powers.iter().sum();
        let along: f64 = (0..=query).map(|key| powers[key] / sum * slopes[key]).sum();
        for (key, weight) in powers.iter().map(|power| power / sum).enumerate() {
            for (ours, theirs) in (0..of.width).map(|at| (place(query, at), place(key, at))) {
                y[ours] += weight * f64::from(v[theirs]);
                dv[theirs] += weight * f64::from(dy[ours]);
                dq[ours] += weight * (slopes[key] - along) * f64::from(k[theirs]);
                dk[theirs] += weight * (slopes[key] - along) * f64::from(q[ours]);
            }
        }
    }
    [y, dq, dk, dv].concat()
}

#[test]
fn attention_and_its_gradients_match_the_reference() {
    let mut dice = Dice(3);
    for (len, width) in [(1, 1), (33, 70), (140, 9)] {
        let of = Attention {
            batch: 1,
            heads: 3,
            queries: len,
            keys: len,
            width,
            value_width: width,
            group: 1,
first_in_group: 0,
causal: Some(Causal { shift: 0, window: usize::MAX }),
            scale: 1.0,
            dropout: 0.0,
            draw: [0; 2],
        };
        let (count, strides) = (len * 3 * width, &[0, width, 3 * width, 1][..]);
        let arrays = [(); 4].map(|()| dice.values(count));
        let [q, k, v, dy] = (arrays.each_ref()).map(|data| Strided { data: &data[..], strides });
        let inputs = AttentionInputs {
            sequences: [q, k, v],
            mask: None,
        };
        let both_passes = |cpu: &Cpu, out: &mut [f32], scratch: &mut [f32]| {
            let (mut parts, mut statistics) = (out.chunks_mut(count), vec![0.0; 6 * len]);
            let [y, dq, dk, dv] = [(); 4].map(|()| parts.next().unwrap());
            cpu.attention(&of, &inputs, [y, &mut statistics], scratch);
            let results = [Strided { data: &*y, strides }, dy];
            cpu.attention_gradients(&of, &inputs, results, &statistics, [dq, dk, dv], scratch);
        };
        verify(of, &reference(&of, &arrays), |cpu| cpu.attention_scratch(&of), both_passes);
    }
}
