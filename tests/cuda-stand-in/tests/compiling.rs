use std::collections::BTreeSet;

use plimsoll_cuda::{Compiler, kernel_source};

use crate::machine::{machine, on};

/// The names of all kernels.
pub fn kernels() -> BTreeSet<&'static str> {
    let entries = kernel_source().split("__global__ void __launch_bounds__(THREADS)");
    let names: BTreeSet<_> = entries
        .skip(1)
        .map(|rest| rest.split('(').next().unwrap().trim())
        .collect();
    assert_eq!(names.len(), kernel_source().matches("__global__").count());
    names
}

fn assert_compiles(architecture: u32) {
    let image = Compiler::find(architecture).unwrap().compile().unwrap();
    assert!(image.starts_with(b"\x7fELF"), "not machine code");
    let text = String::from_utf8_lossy(&image);
    for kernel in kernels() {
        assert!(text.contains(&format!(".text.{kernel}\0")), "{kernel}");
    }
}

#[test]
fn nvrtc_12_compiles_every_kernel_for_sm_50_75_and_90_without_a_driver() {
    on([machine().without(&["driver", "nvrtc13"])], || {
        [50, 75, 90].into_iter().for_each(assert_compiles);
    });
}

#[test]
fn nvrtc_13_compiles_every_kernel_for_sm_75_and_90_and_is_refused_for_sm_50() {
    on([machine().without(&["driver", "nvrtc12"])], || {
        [75, 90].into_iter().for_each(assert_compiles);
        let error = Compiler::find(50).err().unwrap().to_string();
        assert!(error.contains("nvidia-cuda-nvrtc-cu12"), "{error}");
    });
}

#[test]
fn compiled_kernels_are_kept_on_disk_and_a_damaged_file_is_replaced() {
    let cache = tempfile::tempdir().unwrap();
    let machine = machine().with("PLIMSOLL_CACHE_DIR", cache.path().display());
    let only_file_after_a_run = || {
        machine.run(crate::cyclegan::NO_STEPS).with_status(0);
        let mut folder = cache.path().to_owned();
        while folder.is_dir() {
            let entries: Vec<_> = folder.read_dir().unwrap().collect();
            assert_eq!(entries.len(), 1);
            folder = entries[0].as_ref().unwrap().path();
        }
        let metadata = folder.metadata().unwrap();
        (folder, metadata.len(), metadata.modified().unwrap())
    };
    let first = only_file_after_a_run();
    assert_eq!(only_file_after_a_run(), first);

    let (path, bytes, _) = first;
    let file = std::fs::File::options().write(true).open(path).unwrap();
    file.set_len(bytes / 2).unwrap();
    assert_eq!(only_file_after_a_run().1, bytes);
}
