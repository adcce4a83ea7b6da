//! Printing values, in PyTorch's layout.

use std::fmt::{self, Write};

use crate::follow::read;
use crate::{DType, Order, RawTensor, Result, Tensor};

/// A tensor with more elements than this shows only the ends of its long axes.
const MOST_IN_FULL: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 80;
const OPENING: &str = "tensor(";

/// Shows the values, with four decimals unless a precision is given. Of more than 1,000 it reads and
/// shows only three at each end of each axis.
///
/// ```
/// # let device = plimsoll::Device::open(&plimsoll::DeviceOptions::new(plimsoll::DeviceKind::Cpu))?;
/// let x = plimsoll::Tensor::from_slice(&[0.5, -1.0, 2.0, 30.0], &[2, 2], &device)?;
/// assert_eq!(format!("{x:.1}"), "tensor([[ 0.5, -1.0],\n        [ 2.0, 30.0]])");
/// # Ok::<(), plimsoll::Error>(())
/// ```
impl fmt::Display for Tensor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_elided = self.numel() > MOST_IN_FULL;
        let cells =
            match read("printing", self).and_then(|raw| cells(raw, is_elided, out.precision())) {
                Ok(cells) => cells,
                Err(error) => return write!(out, "tensor({:?}, unreadable: {error})", self.raw()),
            };
        out.write_str(OPENING)?;
        let mut grid = Grid {
            width: cells.iter().map(String::len).max().unwrap_or(0),
            cells: cells.into_iter(),
            is_elided,
        };
        match self.numel() {
            0 => out.write_str("[]")?,
            _ => grid.write(self.shape(), OPENING.len() + 1, out)?,
        }
        if is_elided || self.numel() == 0 {
            write!(out, ", shape={:?}", self.shape())?;
        }
        if self.dtype().is_float() && self.dtype() != DType::F32 {
            write!(out, ", dtype={:?}", self.dtype())?;
        }
        match self.device().to_string() {
            name if name == "cpu" => out.write_char(')'),
            name => write!(out, ", device={name})"),
        }
    }
}

/// The elements that are shown, in row-major order.
fn cells(x: &RawTensor, is_elided: bool, decimals: Option<usize>) -> Result<Vec<String>> {
    let shown = if is_elided { corners(x, 0)? } else { x.clone() };
    Ok(match x.dtype() {
        DType::Bool => shown.to_vec()?.iter().map(bool::to_string).collect(),
        DType::I64 => shown.to_vec()?.iter().map(i64::to_string).collect(),
        _ => floats(&shown.to_vec()?, decimals),
    })
}

/// Narrows every axis before it joins any, so that it copies only what is shown.
fn corners(x: &RawTensor, axis: usize) -> Result<RawTensor> {
    match x.shape().get(axis) {
        None => x.dense_in(&Order::row_major(axis)),
        Some(&len) if len <= 2 * EDGE => corners(x, axis + 1),
        Some(&len) => {
            let end = |start| corners(&x.narrow(axis, start, EDGE)?, axis + 1);
            RawTensor::concat(&[&end(0)?, &end(len - EDGE)?], axis)
        }
    }
}

/// One notation for all, so that columns line up.
fn floats(values: &[f32], decimals: Option<usize>) -> Vec<String> {
    let sizes = || (values.iter().map(|x| x.abs())).filter(|x| x.is_finite() && *x > 0.0);
    let (least, most) = (
        sizes().fold(f32::INFINITY, f32::min),
        sizes().fold(0.0, f32::max),
    );
    let is_whole = decimals.is_none() && sizes().all(|x| x.fract() == 0.0);
    let is_scientific = most > 1e8 || (!is_whole && (least < 1e-4 || most / least > 1e4));
    let decimals = decimals.unwrap_or(4).min(60);
    let show = |x: &f32| match x {
        _ if !x.is_finite() => x.to_string(),
        _ if is_scientific => {
            let text = format!("{x:.decimals$e}");
            let (digits, power) = text.split_once('e').unwrap_or_default();
            format!("{digits}e{:+03}", power.parse().unwrap_or(0))
        }
        _ if is_whole => format!("{x:.0}."),
        _ => format!("{x:.decimals$}"),
    };
    values.iter().map(show).collect()
}

struct Grid {
    cells: std::vec::IntoIter<String>,
    width: usize,
    is_elided: bool,
}

impl Grid {
    fn write(&mut self, shape: &[usize], indent: usize, out: &mut dyn Write) -> fmt::Result {
        let [len, inner @ ..] = shape else {
            return write!(
                out,
                "{:>1$}",
                self.cells.next().unwrap_or_default(),
                self.width
            );
        };
        let has_gap = self.is_elided && *len > 2 * EDGE;
        let per_line = match inner {
            [] => (LINE_WIDTH.saturating_sub(indent) / (self.width + 2)).max(1),
            _ => 1,
        };
        out.write_char('[')?;
        for item in 0..if has_gap { 2 * EDGE + 1 } else { *len } {
            if item % per_line > 0 {
                out.write_str(", ")?;
            } else if item > 0 {
                write!(out, ",{}{:indent$}", "\n".repeat(inner.len().max(1)), "")?;
            }
            if has_gap && item == EDGE {
                out.write_str("...")?;
            } else {
                self.write(inner, indent + 1, out)?;
            }
        }
        out.write_char(']')
    }
}
