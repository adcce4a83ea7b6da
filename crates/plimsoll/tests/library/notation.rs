//! What makes a model short to write, and its errors quick to place.

use std::collections::{BTreeMap, HashMap};

use plimsoll::nn::{Dropout, Embedding, Linear, Relu};
use plimsoll::prelude::*;

use crate::support::{device, message, tensor, values};

#[test]
fn math_borrows_and_takes_parameters_and_any_number() -> Result<()> {
    let device = device();
    let x = Tensor::from_slice(&[1.0, 2.0], &[2], &device)?;
    let (w, count, rate) = (Parameter::new(&x)?, 3_usize, 0.5_f32);
    let y = math!(x * w + (x - 1).square() * count - 2.0 * x / (rate * 4) + 1 / 2)?;
    assert_eq!(values(&y), [0.5, 5.5]);
    assert_eq!(values(&y.sum()?.backward()?.get(&w).unwrap()), values(&x));
    let whole = math!(Tensor::arange(2, &device) * (1_i64 << 40) + count - 1)?;
    assert_eq!(whole.to_vec::<i64>()?, [2, (1 << 40) + 2]);
    Ok(())
}

#[test]
fn math_stops_at_the_first_error() {
    let [a, b] = [2, 3].map(|len| tensor(1, &[len], &device()).detach());
    let b = b.to_device(a.device()).unwrap();
    let later = || -> Result<Tensor> { panic!("it went on") };
    assert!(message(math!((a + b).exp() * later())).contains("[2]"));
}

#[test]
fn an_error_names_the_line_that_asked_and_no_line_of_ours() -> Result<()> {
    let device = device();
    let (a, b, layer) = (
        tensor(1, &[2], &device),
        tensor(1, &[3], &device),
        Linear::new(4, 1, &device)?,
    );
    for (result, line) in [
        (&a + &b, line!()),
        (math!(1 + a * b), line!()),
        (a.reshape(&[INFER, 3]), line!()),
        (a.index((0, 0)), line!()),
        (a.apply(&Relu).apply(&layer), line!()),
        (layer.forward(&a), line!()),
        (loss::mse(&a, &b), line!()),
    ] {
        let text = message(result);
        assert!(
            text.ends_with(&format!(" (at {}:{line})", file!()))
                && text.matches("(at ").count() == 1,
            "{text}"
        );
    }
    Ok(())
}

/// Has a field of each kind.
#[model]
impl Mixed {
    fn new(depth: usize, device: &Device) -> Result<Self> {
        let linear = |key: &str| Ok((key.to_owned(), Linear::new(1, 1, device)?.with_bias(false)));
        let sorted: BTreeMap<String, Linear> =
            ["b", "a"].map(linear).into_iter().collect::<Result<_>>()?;
        let first = nn::Linear::new(1, 1, device);
        let first = first?.with_bias(false);
        Ok(Self {
            first,
            sorted,
            hashed: HashMap::<String, Linear>::from([linear("z")?, linear("y")?]),
            dropout: Dropout(0.0),
            depth,
            #[module(skip)]
            places: Tensor::arange(2, device)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        math!(x.apply(&self.dropout) * self.depth * self.places)
    }
}

#[test]
fn a_model_declares_its_fields_and_names_those_in_maps_by_their_keys() -> Result<()> {
    let device = device();
    let model = Mixed::new(3, &device)?;
    let paths = Vec::from_iter(
        model
            .parameters()
            .into_iter()
            .map(|(path, _)| path.replace(".weight", "")),
    );
    assert_eq!(
        paths,
        ["first", "sorted.a", "sorted.b", "hashed.y", "hashed.z"]
    );
    assert_eq!(
        values(&Tensor::ones(&[], &device).apply(&model)?),
        [0.0, 3.0]
    );
    let outer = nn::Sequential::new()
        .then_fn(|x| x.unsqueeze(0))
        .then(model);
    let text = message(Tensor::ones(&[3], &device).apply(&outer));
    assert!(
        text.starts_with("layer 1 (Mixed): mul: shapes [1, 3] and [2]"),
        "{text}"
    );
    Ok(())
}

#[test]
fn a_reshape_infers_one_axis_and_chunks_come_as_an_array() -> Result<()> {
    let x = tensor(1, &[2, 6], &device());
    assert_eq!(x.reshape(&[3, INFER, 2])?.shape(), [3, 2, 2]);
    assert!(x.reshape(&[INFER, INFER]).is_err() && x.reshape(&[0, INFER]).is_err());
    let [a, b, c] = x.chunks(1)?;
    assert_eq!(values(&Tensor::concat(&[&a, &b, &c], 1)?), values(&x));
    assert!(message(x.chunks::<4>(1)).contains("4 equal"));
    Ok(())
}

#[test]
fn a_padding_vector_is_zero_and_stays_so() -> Result<()> {
    let device = device();
    let table = Embedding::new(3, 1, &device)?.padding_idx(-2)?;
    let vectors = Tensor::from_slice(&[1_i64, 2, 2, 1], &[4], &device).apply(&table)?;
    assert_eq!(values(&vectors)[0], 0.0);
    assert_eq!(
        values(&vectors.sum()?.backward()?.get(&table.weight).unwrap()),
        [0.0, 0.0, 2.0]
    );
    Ok(())
}

#[test]
fn draws_follow_their_weights() -> Result<()> {
    const DRAWS: usize = 4000;
    let device = device();
    let weights = Tensor::from_slice(&[0.0, 6.0, 0.0, 3.0, 1.0], &[1, 5], &device)?;
    let rows = weights.repeat(&[DRAWS, 1])?;
    let pairs = rows.multinomial(2, false)?;
    assert_eq!(
        pairs
            .index((.., 0))?
            .eq(pairs.index((.., 1))?)?
            .sum()?
            .item()?,
        0.0
    );
    for drawn in [
        weights.multinomial(DRAWS, true)?,
        rows.multinomial(1, true)?,
        pairs.index((.., 0))?,
    ] {
        let shares = values(&drawn.flatten(0, -1)?.one_hot(5)?.mean_over(&[0])?);
        for (share, expected) in shares.into_iter().zip([0.0, 0.6, 0.0, 0.3, 0.1]) {
            assert!(
                (share - expected).abs() <= expected.min(0.03),
                "{share} for {expected}"
            );
        }
    }
    assert!(message(weights.multinomial(4, false)).contains("at least 4 above zero"));
    assert!(message((weights - 1.0)?.multinomial(1, true)).contains("not negative"));
    Ok(())
}

#[test]
fn a_checkpoint_loads_as_weights() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let (saved, loaded, path) = (
        Linear::new(2, 2, &device)?,
        Linear::new(2, 2, &device)?,
        folder.path().join("saved"),
    );
    plimsoll::Optimizer::new(Adam::default(), &saved)?.save(&path, &saved, &())?;
    loaded.load_weights(&path)?;
    assert_eq!(
        values(&loaded.weight.tensor()),
        values(&saved.weight.tensor())
    );
    Ok(())
}
