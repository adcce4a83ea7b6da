use std::collections::BTreeSet;
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;
use std::{env, fs};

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
fn nvrtc_12_compiles_every_kernel_for_sm_50_and_90_without_a_driver() {
    on([machine().without(&["driver", "nvrtc13"])], || {
        [50, 90].into_iter().for_each(assert_compiles);
    });
}

#[test]
fn nvrtc_13_compiles_every_kernel_for_sm_75_86_and_90_and_is_refused_for_sm_50() {
    on([machine().without(&["driver", "nvrtc12"])], || {
        [86, 75, 90].into_iter().for_each(assert_compiles);
        let error = Compiler::find(50).err().unwrap().to_string();
        assert!(error.contains("nvidia-cuda-nvrtc-cu12"), "{error}");
    });
}

#[test]
fn compiled_kernels_are_kept_on_disk_and_a_damaged_file_is_replaced() {
    let cache = tempfile::tempdir().unwrap();
    let machine = machine().with("PLIMSOLL_CACHE_DIR", cache.path().display());
    on([machine], || {
        let folder = PathBuf::from(env::var_os("PLIMSOLL_CACHE_DIR").unwrap());
        let compiler = Compiler::find(75).unwrap();
        let compile = || {
            let image = compiler.compile_cached(include_str!("own_kernel.cu"));
            let files = Vec::from_iter(folder.read_dir().unwrap());
            assert_eq!(files.len(), 1);
            let file = files[0].as_ref().unwrap();
            (image.unwrap(), file.path(), file.ino())
        };
        let first = compile();
        assert_eq!(compile(), first);

        let (image, path, _) = first;
        let intact = fs::read(&path).unwrap();
        fs::write(&path, &intact[..intact.len() / 2]).unwrap();
        assert_eq!(compile().0, image);
        assert_eq!(fs::read(path).unwrap(), intact);
    });
}
