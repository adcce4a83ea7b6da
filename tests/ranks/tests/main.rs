//! Several ranks under a real `mpirun`, over shared memory. Run these with `.ci/run mpi`.

mod alike;
mod cards;
mod cyclegan;
mod failures;
mod fit;
mod launch;
mod library;
mod llm;
mod lockstep;
