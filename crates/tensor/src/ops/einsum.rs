//! Einstein summation, as views, sums and matrix products.

use std::borrow::Borrow;

use crate::follow::as_for_whole_batch;
use crate::{Error, Result, Tensor};

/// A letter, or for an axis under `...` its distance from the last such, which sorts before any letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Unnamed(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor with a name for each axis.
struct Factor {
    tensor: Tensor,
    names: Vec<Name>,
}

#[crate::locate_errors]
impl Tensor {
    /// Sums of products by an equation such as `"bhqd,bhkd->bhqk"`, with PyTorch's rules: `...` stands for
    /// the other axes, lengths of 1 broadcast, and without `->` the result has the letters that occur once, in order.
    ///
    /// Operands are multiplied from left to right, and each product is a [`matmul`](Self::matmul).
    pub fn einsum(equation: &str, operands: &[impl Borrow<Self>]) -> Result<Self> {
        let operands: Vec<&Self> = operands.iter().map(Borrow::borrow).collect();
        contract(&equation.replace(' ', ""), &operands).map_err(|error| {
            let shapes = Vec::from_iter(operands.iter().map(|operand| operand.shape()));
            error.context(format_args!("einsum \"{equation}\" of {shapes:?}"))
        })
    }
}

fn contract(equation: &str, operands: &[&Tensor]) -> Result<Tensor> {
    let (inputs, output) = (equation.split_once("->"))
        .map_or((equation, None), |(inputs, output)| (inputs, Some(output)));
    let inputs = Vec::from_iter(inputs.split(','));
    if inputs.len() != operands.len() {
        return Err(Error::Shape(format!("it has {} operands", inputs.len())));
    }
    let mut factors = Vec::new();
    for (input, &tensor) in inputs.iter().zip(operands) {
        let letters = input.replace("...", "").len();
        let names = parse(input, tensor.shape().len().saturating_sub(letters))?;
        if names.len() != tensor.shape().len() {
            return Err(Error::Shape(format!(
                "\"{input}\" does not name the axes of {:?}",
                tensor.shape()
            )));
        }
        factors.push(Factor {
            tensor: tensor.clone(),
            names,
        });
    }
    let result = result_names(output, &factors)?;
    let mut product: Option<Factor> = None;
    while !factors.is_empty() {
        let next = factors.remove(0).diagonals()?;
        let is_needed = |name: &Name| {
            result.contains(name) || factors.iter().any(|later| later.names.contains(name))
        };
        product = Some(match product {
            Some(so_far) => so_far.times(next, &is_needed)?,
            None => next,
        });
    }
    let product = product.expect("an equation has at least one operand");
    product
        .summed(&|name| result.contains(name))?
        .arranged(&result)
}

/// `...` stands for so many axes.
fn parse(letters: &str, unnamed: usize) -> Result<Vec<Name>> {
    let (before, unnamed, after) = (letters.split_once("..."))
        .map_or((letters, 0, ""), |(before, after)| (before, unnamed, after));
    if let Some(stray) = (before.chars().chain(after.chars())).find(|it| !it.is_ascii_alphabetic())
    {
        return Err(Error::Input(format!("'{stray}' is no letter")));
    }
    let unnamed = (0..unnamed)
        .rev()
        .map(|from_end| Name::Unnamed(std::cmp::Reverse(from_end)));
    Ok((before.chars().map(Name::Letter).chain(unnamed))
        .chain(after.chars().map(Name::Letter))
        .collect())
}

fn result_names(output: Option<&str>, factors: &[Factor]) -> Result<Vec<Name>> {
    let all = Vec::from_iter(factors.iter().flat_map(|factor| factor.names.clone()));
    let count = |names: &[Name], name: &Name| names.iter().filter(|&other| other == name).count();
    let is_unnamed = |name: &Name| matches!(name, Name::Unnamed(_));
    let mut implied = all.clone();
    implied.retain(|name| is_unnamed(name) || count(&all, name) == 1);
    implied.sort();
    implied.dedup();
    let Some(output) = output else {
        return Ok(implied);
    };
    let names = parse(
        output,
        implied.iter().filter(|name| is_unnamed(name)).count(),
    )?;
    match names
        .iter()
        .all(|name| all.contains(name) && count(&names, name) == 1)
    {
        true => Ok(names),
        false => Err(Error::Input(
            "each letter of the result must occur once there, and in an operand".into(),
        )),
    }
}

impl Factor {
    fn place(&self, name: &Name) -> Option<usize> {
        self.names.iter().position(|other| other == name)
    }

    fn len(&self, name: &Name) -> usize {
        self.place(name).map_or(1, |axis| self.tensor.shape()[axis])
    }

    /// Takes the diagonal of any axes that have one name.
    fn diagonals(mut self) -> Result<Self> {
        let first_of = |axis: usize| self.place(&self.names[axis]).filter(|&first| first < axis);
        let Some((first, second)) =
            (0..self.names.len()).find_map(|axis| Some((first_of(axis)?, axis)))
        else {
            return Ok(self);
        };
        let (name, len) = (self.names.remove(second), self.tensor.shape()[first]);
        if len != self.tensor.shape()[second] {
            return Err(Error::Shape("a diagonal needs axes of one length".into()));
        }
        self.names.remove(first);
        self.names.push(name);
        let mut axes = Vec::from_iter(
            (0..self.tensor.shape().len()).filter(|axis| ![first, second].contains(axis)),
        );
        axes.extend([first, second]);
        self.tensor =
            (self.tensor.permute(&axes)?.flatten(-2, -1)?).slice_step(-1, 0.., len + 1)?;
        self.diagonals()
    }

    /// Sums over the axes that are not kept.
    fn summed(mut self, is_kept: &dyn Fn(&Name) -> bool) -> Result<Self> {
        let axes =
            Vec::from_iter((0..self.names.len()).filter(|&axis| !is_kept(&self.names[axis])));
        if !axes.is_empty() {
            self.tensor = self.tensor.sum_axes(&axes)?;
            self.names.retain(is_kept);
        }
        Ok(self)
    }

    fn arranged(&self, names: &[Name]) -> Result<Tensor> {
        (self.tensor).permute(&Vec::from_iter(
            names.iter().filter_map(|name| self.place(name)),
        ))
    }

    /// With one axis for each group of names, broadcast to the lengths that `len` gives.
    fn grouped(&self, groups: [&[Name]; 3], len: &dyn Fn(&Name) -> usize) -> Result<Tensor> {
        let names = groups.concat();
        let lengths = groups.map(|group| group.iter().map(len).product());
        let whole =
            (self.arranged(&names)?).broadcast_to(&Vec::from_iter(names.iter().map(len)))?;
        whole.reshape(&lengths[usize::from(groups[0].is_empty())..])
    }

    fn times(self, other: Self, is_needed: &dyn Fn(&Name) -> bool) -> Result<Self> {
        let shared = Vec::from_iter(
            self.names
                .iter()
                .copied()
                .filter(|name| other.names.contains(name)),
        );
        let is_kept = |name: &Name| is_needed(name) || shared.contains(name);
        let [left, right] = [self.summed(&is_kept)?, other.summed(&is_kept)?];
        let [rows, columns] = [&left, &right].map(|factor| {
            Vec::from_iter(
                factor
                    .names
                    .iter()
                    .copied()
                    .filter(|name| !shared.contains(name)),
            )
        });
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|name| is_needed(name));
        let len = |name: &Name| {
            if left.len(name) == 1 {
                right.len(name)
            } else {
                left.len(name)
            }
        };
        let names = [&batch[..], &rows, &columns].concat();
        let [a, b] = [
            left.grouped([&batch, &rows, &inner], &len)?,
            right.grouped([&batch, &inner, &columns], &len)?,
        ];
        let product = match as_for_whole_batch(inner.iter().all(|name| len(name) == 1)) {
            true => (a * b)?,
            false => a.matmul(&b)?,
        };
        let tensor = product.reshape(&Vec::from_iter(names.iter().map(len)))?;
        Ok(Self { tensor, names })
    }
}
