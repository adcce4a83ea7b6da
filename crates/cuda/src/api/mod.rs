//! Tables of the functions that we call in NVIDIA's libraries.
//!
//! The types are cudarc's, and each signature is checked against cudarc's when this compiles. The
//! calls do not go through its wrappers, which panic on a missing symbol, cannot open a library by
//! its path, and return enums for which a status newer than the bindings is undefined behaviour.

pub mod cublas;
pub mod cudnn;
pub mod driver;
pub mod nccl;
pub mod nvrtc;

/// What a call returned. Zero is success in every library.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Status {
    pub call: &'static str,
    pub code: u32,
}

impl Status {
    /// For calls whose failure says nothing of a device's health.
    pub fn result(self) -> crate::Result<()> {
        match self {
            Self { code: 0, .. } => Ok(()),
            Self { call, code } => Err(crate::Error::Call { call, code }),
        }
    }
}

/// Declares `Api`, whose fields are the functions, and `Api::load`.
macro_rules! table {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        const _: () = { $(let _: unsafe fn($($argument),*) -> _ = sys::$name;)* };
        super::table! { @unchecked $($name($($argument),*) -> $result;)* }
    };
    (@unchecked $($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Api {
            /// # Safety
            /// `library` is the one that this table describes.
            pub unsafe fn load(library: &'static libloading::Library) -> Result<Self, String> {
                Ok(Self {
                    // SAFETY: the signature is the header's, and the library is never unloaded.
                    $($name: *unsafe { library.get(stringify!($name)) }
                        .map_err(|_| concat!("it lacks ", stringify!($name)))?,)*
                })
            }
        }
    };
}

/// Calls a function of a table, for a [`Status`] that names it.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::api::Status { call: stringify!($name), code: ($api.$name)($($argument),*) }
    };
}

pub(crate) use call;
use table;
