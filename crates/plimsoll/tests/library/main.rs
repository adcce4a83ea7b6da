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
#[path = "../../src/bin/plimsoll/op_table/mod.rs"]
mod op_table;
mod ops;
mod optimizer_state;
mod optimizers;
mod own_ops;
mod precision;
mod printing;
mod random_graphs;
mod random_steps;
mod recovery;
mod replay_tool;
mod splitting;
mod support;
mod tensors;
mod updates;
mod weights;
mod whole_numbers;
