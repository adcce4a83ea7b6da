//! Indices, long lanes and empty tensors, which the op table's small cases do not reach.

use plimsoll::nn::Embedding;
use plimsoll::{Layer, PadWith, Parameter, Result, Tensor};

use crate::op_table::numbers;
use crate::support::{device, live, message, peak_of, tensor, values};
use crate::whole_numbers::{list, whole};

#[test]
fn a_bad_index_is_named_wherever_it_came_from() -> Result<()> {
    let device = device();
    let table = Embedding::new(5, 2, &device)?;
    let uploaded = list(&[0, 4, 5, -1], &device);
    for (indices, bad) in [
        (uploaded.clone(), 5),
        (uploaded.slice(0, 3..)?, -1),
        ((Tensor::arange(4, &device)? * 2)?, 6),
        (Tensor::arange(6, &device)?.flip(&[0])?, 5),
        (
            Tensor::concat(&[list(&[1], &device), list(&[9], &device)], 0)?,
            9,
        ),
    ] {
        let refusal = message(table.forward(&indices));
        assert!(
            refusal.contains(&format!("index {bad},")) && refusal.contains("0..5"),
            "{refusal}"
        );
    }
    assert_eq!(table.forward(&uploaded.slice(0, ..2)?)?.dims()?, [2, 2]);
    assert!(message(table.forward(&list(&[1.0], &device))).contains("must be I64"));
    Ok(())
}

#[test]
fn usual_indices_are_checked_without_being_read() -> Result<()> {
    let device = device();
    let labels = Tensor::from_slice(&[0, 4, -100, 2, 1, 3], &[2, 3], &device)?;
    for indices in [
        labels.slice(1, 1..)?.flatten(0, 1)?,
        Tensor::concat(&[labels.flip(&[0])?, labels], 0)?,
        Tensor::arange(5, &device)?,
        Tensor::randint(0..5, &[9], &device)?,
        tensor(1, &[2, 5], &device).argmax(1)?,
    ] {
        assert!(indices.raw().is_known_below(5, Some(-100)), "{indices}");
    }
    Ok(())
}

#[test]
fn an_ignored_index_hides_no_bad_one() {
    let device = device();
    let check = |parts: &[&[i64]], ignored| {
        let parts: Vec<_> = parts.iter().map(|part| list(part, &device)).collect();
        let joined = Tensor::concat(&parts, 0).unwrap();
        joined.raw().check_indices(3, Some(ignored)).is_ok()
    };
    assert!(check(&[&[-100, 0, 2], &[1, -100]], -100));
    assert!(check(&[&[255, 0, 2]], 255));
    assert!(!check(&[&[-100, -1, 2]], -100));
    assert!(!check(&[&[0, 255, 3], &[255]], 255));
    assert!(!check(&[&[-100, 2], &[-101]], -100));
    let counted = Tensor::arange(5, &device).unwrap();
    assert!(counted.raw().check_indices(3, Some(4)).is_err());
}

#[test]
fn an_embedding_adds_its_gradient_in_order_and_into_a_tied_one() -> Result<()> {
    const ROWS: usize = 4000;
    const WIDTH: usize = 300;
    let device = device();
    let table = Embedding::new(ROWS, WIDTH, &device)?;
    let tokens = Vec::from_iter((0..70).map(|place| place * place % 9 * 400));
    let weights = tensor(1, &[7, 10, WIDTH], &device);
    let looked_up = table.forward(&list(&tokens, &device).reshape(&[7, 10])?)?;
    let loss = ((looked_up * &weights)?.sum() + table.weight.tensor().sum()?)?;
    let (before, mut gradients) = (live(&device), None);
    let peak = peak_of(&device, || gradients = loss.backward().ok());
    assert!(
        peak - before < ROWS * WIDTH * 4 * 5 / 4,
        "{}",
        peak - before
    );
    let mut expected = vec![1.0; ROWS * WIDTH];
    for (place, weight) in values(&weights).into_iter().enumerate() {
        expected[tokens[place / WIDTH] as usize * WIDTH + place % WIDTH] += weight;
    }
    assert!(values(&gradients.unwrap().get(&table.weight).unwrap()) == expected);
    Ok(())
}

#[test]
fn the_parts_of_a_split_add_into_one_gradient() -> Result<()> {
    const BYTES: usize = 16 << 16;
    let device = device();
    let weight = Parameter::new(&tensor(1, &[16, BYTES / 64], &device))?;
    let mut loss = weight.tensor().sum()?;
    for (factor, part) in (0..).zip(weight.tensor().split(1, 0)?) {
        loss = (loss + (part.sum()? * factor))?;
    }
    let (before, mut gradients) = (live(&device), None);
    let peak = peak_of(&device, || gradients = loss.backward().ok());
    assert!(peak - before < BYTES * 3 / 2, "{}", peak - before);
    let column = gradients.unwrap().get(&weight).unwrap().select(1, 7)?;
    assert_eq!(values(&column), Vec::from_iter((1..=16_u8).map(f32::from)));
    Ok(())
}

#[test]
fn long_lanes_fold_and_sort_with_the_first_of_equals_first() -> Result<()> {
    let device = device();
    for [len, width] in [[4500, 1], [70, 3], [3, 257]] {
        let coarse = numbers(1, len * width)
            .into_iter()
            .map(|x| (x * 8.0).round());
        let stored = Vec::from_iter(coarse);
        let x = Tensor::from_slice(&stored, &[len, width], &device)?;
        let lane = |column: usize, sign: f32| {
            let mut places = Vec::from_iter(0..len);
            let key = |place: &usize| sign * stored[place * width + column];
            places.sort_by(|a, b| key(a).total_cmp(&key(b)));
            places
        };
        let first = |count: usize, sign| {
            let lanes = Vec::from_iter((0..width).map(|column| lane(column, sign)));
            Vec::from_iter((0..count * width).map(|at| lanes[at % width][at / width] as i64))
        };
        assert_eq!(whole(x.argmin(0)), first(1, 1.0));
        assert_eq!(whole(x.argmax(0)), first(1, -1.0));
        assert_eq!(whole(Ok(x.topk(1, 0)?.1)), first(1, -1.0));
        assert_eq!(whole(Ok(x.topk(2, 0)?.1)), first(2, -1.0));
        assert_eq!(whole(Ok(x.sort(0, false)?.1)), first(len, 1.0));
        assert_eq!(x.max()?.item()?, 9.0);
        assert_eq!(
            whole(x.gt(0)?.sum()),
            [stored.iter().filter(|&&x| x > 0.0).count() as i64]
        );
    }
    Ok(())
}

#[test]
fn nan_wins_every_extreme_and_sorts_last() -> Result<()> {
    let x = list(
        &[0.0, f32::NAN, f32::NEG_INFINITY, -0.0, -f32::NAN],
        &device(),
    );
    assert!(
        [x.max()?, x.min()?]
            .iter()
            .all(|best| values(best)[0].is_nan())
    );
    assert_eq!([whole(x.argmax(0)), whole(x.argmin(0))], [[1], [1]]);
    assert_eq!(whole(Ok(x.sort(0, false)?.1)), [2, 0, 3, 1, 4]);
    assert!(values(&x.clamp(1.0, 2.0)?)[1].is_nan() && values(&x.minimum(-1)?)[1].is_nan());
    Ok(())
}

#[test]
fn gradients_stay_finite_where_pytorch_s_do() -> Result<()> {
    let zeros = Parameter::new(&Tensor::zeros(&[3], &device())?)?;
    let x = zeros.tensor();
    let masked = x.masked_fill(&Tensor::arange(3, x.device())?.gt(0)?, f64::NEG_INFINITY)?;
    let loss = (x.norm()?
        + x.std()
        + x.pow(0)?.sum()?
        + x.prod()?
        + x.atan2(&x)?.sum()?
        + masked.logsumexp()?)?;
    assert_eq!(
        values(&loss.backward()?.get(&zeros).unwrap()),
        [1.0, 0.0, 0.0]
    );
    Ok(())
}

#[test]
fn a_sum_of_squares_is_accurate_and_takes_no_copy() -> Result<()> {
    let (device, stored) = (device(), numbers(1, 300_001));
    let (x, mut sum) = (list(&stored, &device), Ok(Vec::new()));
    let before = live(&device);
    let peak = peak_of(&device, || {
        sum = x.raw().sum_of_squares().unwrap().to_vec::<f32>()
    });
    let exact: f64 = stored.iter().map(|&x| f64::from(x).powi(2)).sum();
    assert!((f64::from(sum?[0]) / exact - 1.0).abs() < 3e-7);
    assert!(peak - before < stored.len());
    Ok(())
}

#[test]
fn empty_tensors_reduce_to_identities_and_pass_gradients() -> Result<()> {
    let device = device();
    let weight = Parameter::new(&Tensor::ones(&[2, 0], &device)?)?;
    let (x, none) = (weight.tensor(), Tensor::arange(0, &device)?);
    for (result, expected) in [
        (x.sum_over(&[1]), 0.0),
        (x.prod_over(&[1]), 1.0),
        (x.norm_over(&[1], 2.0), 0.0),
        (x.logsumexp_over(&[1]), f32::NEG_INFINITY),
        (x.any_over(&[1]), 0.0),
        (x.all_over(&[1]), 1.0),
        (x.pad(&[1, 0], PadWith::Constant(7.0)), 7.0),
    ] {
        assert_eq!(values(&result?), [expected; 2]);
    }
    assert!(message(x.argmax(1)).contains("empty axis of [2, 0]"));
    let passed = x
        .sin()?
        .cumsum(1)?
        .flip(&[0, 1])?
        .index_select(1, &none)?
        .tril(0)?;
    let loss = passed
        .sort(1, true)?
        .0
        .max_over(&[0])?
        .repeat(&[3, 3])?
        .sum()?;
    assert_eq!(loss.backward()?.get(&weight).unwrap().dims()?, [2, 0]);
    Ok(())
}

#[test]
fn slices_stop_at_the_ends_as_python_s_do() -> Result<()> {
    let x = Tensor::arange(5, &device())?;
    assert_eq!(whole(x.slice(0, -9..=-4)), [0, 1]);
    assert_eq!(whole(x.slice(0, 3..=usize::MAX)), [3, 4]);
    assert_eq!(whole(x.slice(0, -1..2)), [0; 0]);
    assert_eq!(whole(x.slice_step(0, 1.., usize::MAX)), [1]);
    assert!(message(x.select(0, -6)).contains("select of [5]: index -6"));
    Ok(())
}
