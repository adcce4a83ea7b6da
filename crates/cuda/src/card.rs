//! The driver, and what it says of each card.

use std::ffi::CStr;
use std::sync::LazyLock;

use crate::api::call;
use crate::api::driver::sys::{CUdevice, CUdevice_attribute as Attribute};
use crate::api::driver::{self, Api};
use crate::search::{Target, find_driver};
use crate::{Error, Format, Result};

const OLDEST_ARCH: u32 = 50;
const OLDEST_CUDA: u32 = 12;

pub(crate) struct Driver {
    pub api: Api,
    version: [u32; 2],
}

impl Driver {
    pub fn get() -> Result<&'static Self> {
        static DRIVER: LazyLock<Result<Driver, String>> = LazyLock::new(Driver::start);
        DRIVER
            .as_ref()
            .map_err(|why| Error::Unavailable(why.clone()))
    }

    fn start() -> Result<Self, String> {
        // SAFETY: the library is the driver.
        let api = unsafe { Api::load(find_driver()?) }
            .map_err(|why| format!("the NVIDIA driver is too old: {why}"))?;
        let mut version = 0;
        // SAFETY: the pointer is to a local. This call alone may come before `cuInit`.
        let _ = unsafe { call!(api, cuDriverGetVersion(&mut version)) };
        let version @ [major, minor] = [version / 1000, version % 1000 / 10].map(i32::unsigned_abs);
        // SAFETY: the flags must be zero.
        let why = match unsafe { call!(api, cuInit(0)) }.code {
            0 if major >= OLDEST_CUDA => return Ok(Self { api, version }),
            0 => &format!("runs CUDA {major}.{minor}, and {OLDEST_CUDA} is needed; update it"),
            driver::NO_DEVICE => "sees no GPU, or CUDA_VISIBLE_DEVICES hides them all",
            driver::STUB_LIBRARY => "that was found is a toolkit's stub",
            driver::DRIVER_MISMATCH => "does not match its kernel module; restart the machine",
            code => &format!("did not start (status {code})"),
        };
        Err(format!("the NVIDIA driver {why}"))
    }
}

/// The newest CUDA that the driver runs, as major and minor version.
pub fn driver_version() -> Result<[u32; 2]> {
    Ok(Driver::get()?.version)
}

/// A GPU that the driver shows. The driver applies `CUDA_VISIBLE_DEVICES` to the numbering.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Card {
    /// The `N` of `cuda:N`.
    pub number: usize,
    /// The maker's name for it.
    pub name: String,
    /// The compute capability, as 75 for 7.5.
    pub arch: u32,
    /// All its memory, in bytes.
    pub memory: usize,
    /// Whether a display's watchdog ends kernels that run for long.
    pub has_watchdog: bool,
    /// Whether memory can be mapped page by page.
    pub has_virtual_memory: bool,
    pub(crate) handle: CUdevice,
    pub(crate) target: Target,
}

impl Card {
    /// Every visible card. There is at least one.
    pub fn all() -> Result<Vec<Self>> {
        let driver = Driver::get()?;
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver.api, cuDeviceGetCount(&mut count)) }.result()?;
        if count == 0 {
            return Err(Error::Unavailable("the NVIDIA driver sees no GPU".into()));
        }
        (0..count)
            .map(|number| Self::query(driver, number))
            .collect()
    }

    /// The card with this number.
    pub fn numbered(number: usize) -> Result<Self> {
        let cards = Self::all()?;
        cards.get(number).cloned().ok_or_else(|| {
            Error::Unavailable(format!("the last visible GPU is cuda:{}", cards.len() - 1))
        })
    }

    /// Whether cuDNN and cuBLAS take factors of this format on it.
    pub(crate) fn multiplies_in(&self, format: Format) -> bool {
        format != Format::Bf16 || self.arch >= 80
    }

    /// Whether it has tensor cores that multiply in TF32.
    pub fn has_tf32(&self) -> bool {
        self.arch >= 80
    }

    pub(crate) fn check_age(&self) -> Result<()> {
        if self.arch >= OLDEST_ARCH {
            return Ok(());
        }
        let Self { name, arch, .. } = self;
        Err(Error::Unavailable(format!(
            "{name} is sm_{arch}, and sm_{OLDEST_ARCH} is the oldest that Plimsoll runs on"
        )))
    }

    fn query(Driver { api, version }: &Driver, number: i32) -> Result<Self> {
        let (mut handle, mut memory, mut name) = (0, 0, [0_u8; 256]);
        // SAFETY: the pointers are to locals, and the name's length leaves its last zero alone.
        unsafe {
            call!(api, cuDeviceGet(&mut handle, number)).result()?;
            call!(api, cuDeviceTotalMem_v2(&mut memory, handle)).result()?;
            call!(api, cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle)).result()?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            let status = unsafe { call!(api, cuDeviceGetAttribute(&mut value, attribute, handle)) };
            status.result().map(|()| value.unsigned_abs())
        };
        let arch = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(Self {
            number: number as usize,
            name: name.to_string_lossy().into_owned(),
            arch,
            memory,
            has_watchdog: attribute(Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
            has_virtual_memory: attribute(
                Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
            )? != 0,
            handle,
            target: Target {
                arch,
                driver_major: version[0],
            },
        })
    }
}
