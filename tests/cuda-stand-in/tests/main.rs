//! The unmodified CUDA back end on the stand-in driver. Run these with `.ci/run cuda`.

mod attention;
mod compiling;
mod control;
mod cyclegan;
mod devices;
mod doctor;
mod gpu_check;
mod kernels;
mod learner;
mod llm;
mod machine;
mod neighbours;
mod offloading;
mod own_kernel;
mod planted;
mod precision;
mod quirks;
mod real_cudnn;
mod recovery;
mod replay;
mod steady;
