//! Running an op a tile at a time, when it does not fit whole.
//!
//! An op declares its [`Indices`]. A [`Cut`](cut::Cut) of them is chosen to fit, and each tile's
//! windows of the tensors are then read and written wherever those lie.

mod cut;
mod indices;
mod run;
mod staging;
mod tile;

pub(crate) use cut::Cutter;
pub use indices::Indices;
pub(crate) use indices::{Index, Reach, Rows};
pub use staging::Staging;
pub use tile::Tile;
