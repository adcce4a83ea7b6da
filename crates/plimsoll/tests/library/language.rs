//! The parts of a language model that the op table cannot check.

use plimsoll::loss::CrossEntropy;
use plimsoll::nn::{KeyValueCache, Rotary, Sampler};
use plimsoll::prelude::*;
use plimsoll::{AttentionOptions, manual_seed};

use crate::op_table::relative_error;
use crate::support::{device, is_cpu, live, message, peak_of, tensor, values};

#[test]
fn the_loss_of_an_output_layer_is_that_of_its_logits_which_it_never_holds() {
    let (device, criterion) = (device(), CrossEntropy::new().ignore(-100));
    // Several blocks each way, the last with one class. The stand-in is slow.
    let [rows, count] = if is_cpu() {
        [1100, 5 * 2048 + 1]
    } else {
        [9, 2049]
    };
    let [hidden, weight] = [(1, rows), (2, count)].map(|(seed, len)| {
        Parameter::new(&(tensor(seed, &[len, 4], &device) * 2.0).unwrap()).unwrap()
    });
    let class = |row: usize| {
        if row % 7 == 3 {
            -100
        } else {
            (count - 1 - row * 523 % count) as i64
        }
    };
    let classes =
        Tensor::from_slice(&Vec::from_iter((0..rows).map(class)), &[rows], &device).unwrap();
    let outcome = |each: &dyn Fn() -> Result<Tensor>| {
        let (before, mut found) = (live(&device), Vec::new());
        let peak = peak_of(&device, || {
            let losses = each().unwrap();
            let gradients = (&losses * tensor(3, &[rows], &device))
                .unwrap()
                .sum()
                .unwrap()
                .backward()
                .unwrap();
            found.extend(
                [
                    losses,
                    gradients.get(&hidden).unwrap(),
                    gradients.get(&weight).unwrap(),
                ]
                .iter()
                .map(values),
            );
        });
        (found, peak - before)
    };
    let (found, peak) =
        outcome(&|| criterion.each_of_linear(&hidden.tensor(), &weight.tensor(), &classes));
    let (expected, _) =
        outcome(&|| criterion.each(&hidden.tensor().linear(&weight.tensor(), None)?, &classes));
    for (found, expected) in found.iter().zip(&expected) {
        assert!(relative_error(found, expected) < 1e-5);
    }
    assert!(peak < 4 * rows * count / 4 || !is_cpu(), "{peak}");
}

#[test]
fn a_sure_model_keeps_its_small_loss_and_an_ignored_row_may_hold_anything() {
    let device = device();
    let hidden = Tensor::from_slice(&[30.0, f32::NAN], &[2, 1], &device)
        .unwrap()
        .requires_grad()
        .unwrap();
    let weight =
        Parameter::new(&Tensor::from_slice(&[1.0_f32, 0.5], &[2, 1], &device).unwrap()).unwrap();
    let classes = Tensor::from_slice(&[0_i64, -100], &[2], &device).unwrap();
    let losses = CrossEntropy::new()
        .ignore(-100)
        .each_of_linear(&hidden, &weight.tensor(), &classes)
        .unwrap();
    let (gradients, odds) = (losses.sum().unwrap().backward().unwrap(), (-15.0_f32).exp());
    assert!(relative_error(&values(&losses), &[odds, 0.0]) < 1e-4);
    assert!(
        relative_error(
            &values(&gradients.of(&hidden).unwrap()),
            &[-0.5 * odds, 0.0]
        ) < 1e-4
    );
    assert!(
        relative_error(
            &values(&gradients.get(&weight).unwrap()),
            &[-30.0 * odds, 30.0 * odds]
        ) < 1e-4
    );
    assert!(
        message(CrossEntropy::new().each_of_linear(&hidden, &weight.tensor(), &classes))
            .contains("-100")
    );
}

#[test]
fn attending_through_a_cache_gives_what_attending_to_all_does() {
    let (device, rotary) = (device(), Rotary::new(6, 100.0).unwrap());
    let [q, k, v] =
        [(1, 4), (2, 2), (3, 2)].map(|(seed, heads)| tensor(seed, &[2, heads, 12, 6], &device));
    for window in [1, 4, usize::MAX] {
        let options = AttentionOptions::new()
            .sliding_window(window)
            .after_earlier_keys();
        let attend = |lens: &[usize]| {
            let mut cache = KeyValueCache::new().window(window);
            let parts = lens.iter().map(|&len| {
                let first = cache.positions();
                let (rotation, [q, k, v]) = (
                    rotary.at(first..first + len, &device)?,
                    [&q, &k, &v].map(|it| it.narrow(2, first, len)),
                );
                let [keys, values] = cache.extend(&rotation.apply(&k?)?, &v?)?;
                assert!(keys.shape()[2] - len < window);
                Tensor::attention(&rotation.apply(&q?)?, &keys, &values, &options)
            });
            values(&Tensor::concat(&parts.collect::<Result<Vec<_>>>().unwrap(), 2).unwrap())
        };
        assert!(relative_error(&attend(&[5, 1, 1, 3, 2]), &attend(&[12])) < 1e-6);
    }
    let three = q.narrow(1, 0, 3).unwrap();
    assert!(
        message(Tensor::attention(&three, &k, &v, &AttentionOptions::new()))
            .contains("must divide")
    );
}

#[test]
fn sampling_draws_in_proportion_from_what_is_left() {
    const DRAWS: usize = 4000;
    let (device, chances) = (device(), [0.1_f32, 0.4, 0.2, 0.3]);
    let logits = Tensor::from_slice(&chances.map(f32::ln), &[4], &device)
        .unwrap()
        .broadcast_to(&[DRAWS, 4])
        .unwrap();
    let cases = [
        (Sampler::new(1.0), chances),
        (Sampler::new(0.5), [1.0, 16.0, 4.0, 9.0]),
        (Sampler::new(0.0), [0.0, 1.0, 0.0, 0.0]),
        (Sampler::new(1e-40), [0.0, 1.0, 0.0, 0.0]),
        (Sampler::new(1.0).top_k(2), [0.0, 4.0, 0.0, 3.0]),
        (Sampler::new(1.0).top_p(0.75), [0.0, 4.0, 2.0, 3.0]),
        (Sampler::new(1.0).top_k(3).top_p(0.75), [0.0, 4.0, 0.0, 3.0]),
        (Sampler::new(1.0).top_p(0.0), [0.0, 1.0, 0.0, 0.0]),
    ];
    manual_seed(0);
    for (sampler, shares) in cases {
        let tokens = sampler.sample(&logits).unwrap().to_vec::<i64>().unwrap();
        for (token, share) in (0..).zip(shares) {
            let found = tokens.iter().filter(|&&it| it == token).count() as f32 / DRAWS as f32;
            let is_close = (found - share / shares.iter().sum::<f32>()).abs() < 0.03;
            assert!(
                is_close && (found == 0.0) == (share == 0.0),
                "{sampler:?}: {token} has {found}"
            );
        }
    }
    assert!(message(Sampler::new(-1.0).sample(&logits)).contains("temperature"));
}
