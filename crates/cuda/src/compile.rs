//! Compiling the kernels with NVRTC, and keeping the result on disk.

use std::ffi::{CString, c_char};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs, ptr};

use crate::api::nvrtc::sys::nvrtcProgram;
use crate::api::nvrtc::{self, Api};
use crate::api::{Status, call};
use crate::search::Target;
use crate::{Error, Installed, Library, Result, kernel_source};

/// NVRTC, set to compile the kernels for one kind of card.
pub struct Compiler {
    api: Api,
    installed: Installed,
    arch: u32,
    /// For a card newer than NVRTC. The driver finishes the compilation.
    makes_ptx: bool,
}

impl Compiler {
    /// An NVRTC that can compile for `arch`, such as 75 for sm_75. It needs no driver.
    pub fn find(arch: u32) -> Result<Self> {
        Self::find_for(Target {
            arch,
            driver_major: u32::MAX,
        })
    }

    pub(crate) fn find_for(target: Target) -> Result<Self> {
        Library::Nvrtc.find(target, |library, path| {
            // SAFETY: the library is NVRTC.
            let api = unsafe { Api::load(library) }?;
            let (version, archs) = describe(&api).map_err(|error| error.to_string())?;
            let arch = (archs.into_iter().filter(|&arch| arch <= target.arch).max())
                .ok_or_else(|| format!("it cannot compile for sm_{}", target.arch))?;
            Ok(Self {
                api,
                installed: Installed {
                    path: path.to_owned(),
                    version,
                },
                arch,
                makes_ptx: arch != target.arch,
            })
        })
    }

    /// Which NVRTC this is.
    pub fn installed(&self) -> &Installed {
        &self.installed
    }

    /// The kernels as an image that the driver loads.
    pub fn compile(&self) -> Result<Vec<u8>> {
        self.compile_cached(kernel_source())
    }

    fn compile_source(&self, source: &str) -> Result<Vec<u8>> {
        let source = CString::new(source).expect("the source holds no zero byte");
        let (name, none) = (c"kernels.cu".as_ptr(), ptr::null());
        let mut program = ptr::null_mut();
        // SAFETY: the strings end in zero, there are no headers, and the program is destroyed
        // after its last use.
        unsafe {
            check(call!(
                self.api,
                nvrtcCreateProgram(&mut program, source.as_ptr(), name, 0, none, none)
            ))?;
            let image = self.build(program);
            let _ = call!(self.api, nvrtcDestroyProgram(&mut program));
            image
        }
    }

    /// The image of any source, from the cache if it is there and intact.
    pub fn compile_cached(&self, source: &str) -> Result<Vec<u8>> {
        let Installed { path, version } = &self.installed;
        let key = hash((source, self.options(), path, version));
        let file = cache_folder().map(|folder| folder.join(format!("kernels-{key:016x}.bin")));
        if let Some(image) = file.as_deref().and_then(read_cached) {
            return Ok(image);
        }
        let image = self.compile_source(source)?;
        // Without a cache the next start only takes longer.
        let _ = file.map(|file| write_cached(&file, &image));
        Ok(image)
    }

    fn options(&self) -> [CString; 3] {
        let kind = if self.makes_ptx { "compute" } else { "sm" };
        let arch = CString::new(format!("--gpu-architecture={kind}_{}", self.arch));
        let arch = arch.expect("the option holds no zero byte");
        [arch, c"--std=c++17".into(), c"--fmad=false".into()]
    }

    /// # Safety
    /// `program` is alive.
    unsafe fn build(&self, program: nvrtcProgram) -> Result<Vec<u8>> {
        type Size = unsafe extern "C" fn(nvrtcProgram, *mut usize) -> u32;
        type Copy = unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> u32;
        let fetch = |call, size_of: Size, copy: Copy| {
            let mut size = 0;
            // SAFETY: the buffer has the size that NVRTC asks for.
            unsafe {
                check(Status {
                    call,
                    code: size_of(program, &mut size),
                })?;
                let mut bytes = vec![0_u8; size];
                check(Status {
                    call,
                    code: copy(program, bytes.as_mut_ptr().cast()),
                })?;
                Ok::<_, Error>(bytes)
            }
        };
        let (api, options) = (&self.api, self.options());
        let pointers = options.each_ref().map(|option| option.as_ptr());
        let count = pointers.len() as i32;
        // SAFETY: there are `count` options, which end in zero.
        match check(unsafe { call!(api, nvrtcCompileProgram(program, count, pointers.as_ptr())) }) {
            Ok(()) if self.makes_ptx => fetch("nvrtcGetPTX", api.nvrtcGetPTXSize, api.nvrtcGetPTX),
            Ok(()) => fetch("nvrtcGetCUBIN", api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN),
            Err(error @ Error::Call { .. }) => {
                let log = fetch(
                    "nvrtcGetProgramLog",
                    api.nvrtcGetProgramLogSize,
                    api.nvrtcGetProgramLog,
                )?;
                let log = String::from_utf8_lossy(&log);
                Err(Error::Unavailable(format!(
                    "{error}: {}",
                    log.trim_end_matches(['\0', '\n'])
                )))
            }
            Err(error) => Err(error),
        }
    }
}

fn check(status: Status) -> Result<()> {
    match status.code {
        nvrtc::OUT_OF_MEMORY => Err(Error::OutOfMemory("NVRTC could not get host memory")),
        _ => status.result(),
    }
}

/// The version, and the architectures that it compiles for.
fn describe(api: &Api) -> Result<(String, Vec<u32>)> {
    let (mut major, mut minor, mut count) = (0, 0, 0);
    // SAFETY: the pointers are to locals, and the list has the length that NVRTC asks for.
    unsafe {
        check(call!(api, nvrtcVersion(&mut major, &mut minor)))?;
        check(call!(api, nvrtcGetNumSupportedArchs(&mut count)))?;
        let mut archs = vec![0_u32; count as usize];
        check(call!(
            api,
            nvrtcGetSupportedArchs(archs.as_mut_ptr().cast())
        ))?;
        Ok((format!("{major}.{minor}"), archs))
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn cache_folder() -> Option<PathBuf> {
    let chosen = env::var_os("PLIMSOLL_CACHE_DIR").filter(|folder| !folder.is_empty());
    chosen
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("plimsoll")))
}

/// The driver is not told an image's length, so a damaged file must never reach it.
fn read_cached(file: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(file).ok()?;
    let (sum, image) = bytes.split_first_chunk()?;
    (u64::from_le_bytes(*sum) == hash(image)).then(|| image.to_vec())
}

fn write_cached(file: &Path, image: &[u8]) -> io::Result<()> {
    let folder = file.parent().ok_or(io::ErrorKind::NotFound)?;
    fs::create_dir_all(folder)?;
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    temporary.write_all(&hash(image).to_le_bytes())?;
    temporary.write_all(image)?;
    temporary.persist(file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cached_image_is_used_only_while_it_is_intact() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("new/kernels.bin");
        write_cached(&file, b"an image").unwrap();
        assert_eq!(read_cached(&file).unwrap(), b"an image");
        let bytes = fs::read(&file).unwrap();
        for len in 0..bytes.len() {
            fs::write(&file, &bytes[..len]).unwrap();
            assert_eq!(read_cached(&file), None, "cut to {len} bytes");
        }
    }
}
