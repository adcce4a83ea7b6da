//! Several ranks under a real `mpirun`, over shared memory. Run these with `.ci/run mpi`.

mod cards;
mod cyclegan;
mod failures;
mod launch;
mod library;
