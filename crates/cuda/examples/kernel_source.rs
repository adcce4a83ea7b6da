//! Prints the program that NVRTC compiles.

fn main() {
    print!("{}", plimsoll_cuda::kernel_source());
}
