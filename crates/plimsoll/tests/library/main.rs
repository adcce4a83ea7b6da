//! The library as a user sees it. `PLIMSOLL_TEST_DEVICE` chooses the device; the default is the CPU.

mod attention;
mod batch_norm;
mod checkpoints;
mod closures;
mod coupling;
mod declarations;
mod devices;
mod evaluation;
mod eviction;
mod fusion;
mod gradients;
mod images;
mod indexing;
mod logs;
mod loss_scale;
mod losses;
mod modules;
mod no_panics;
mod ops;
mod optimizer_state;
mod optimizers;
mod own_ops;
mod ported;
mod precision;
mod printing;
mod programs;
mod random_graphs;
mod random_steps;
mod recovery;
mod splitting;
mod support;
mod tensors;
mod updates;
mod weights;
mod whole_numbers;

use plimsoll_op_table as op_table;
