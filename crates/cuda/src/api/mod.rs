//! Tables of the functions that we call in NVIDIA's libraries.
//!
//! Each signature is checked against cudarc's: the driver's and NVRTC's whenever this compiles, and
//! cuBLAS's and cuDNN's when its tests do, since those bindings are slow to compile. The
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

type Symbol = unsafe extern "C" fn();

fn symbol(library: &libloading::Library, name: &str) -> Result<Symbol, String> {
    // SAFETY: it is called only once it has been given its own signature.
    let found = unsafe { library.get::<Symbol>(name) };
    Ok(*found.map_err(|_| format!("it lacks {name}"))?)
}

/// Declares `sys`, with what we use of a library's types. In tests it is cudarc's, and must agree.
macro_rules! types {
    (
        $library:ident;
        $(type $alias:ident = $meaning:ty;)*
        $(enum $name:ident { $($variant:ident = $value:literal),* })*
    ) => {
        #[cfg(test)]
        pub use cudarc::$library::sys;
        #[cfg(test)]
        const _: () = { $($(assert!(sys::$name::$variant as i32 == $value);)*)* };

        #[cfg(not(test))]
        #[allow(non_camel_case_types, dead_code, clippy::enum_variant_names)]
        pub mod sys {
            use std::ffi::c_void;

            $(pub type $alias = $meaning;)*
            $(
                #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
                #[repr(i32)]
                pub enum $name { $($variant = $value),* }
            )*
        }
    };
}

/// Declares `Api`, whose fields are the functions, and `Api::load`.
macro_rules! table {
    (@checked_in_tests $($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[cfg(test)]
        const _: () = { $(let _: unsafe fn($($argument),*) -> _ = sys::$name;)* };
        super::table! { @unchecked $($name($($argument),*) -> $result;)* }
    };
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
                    $($name: unsafe {
                        std::mem::transmute::<super::Symbol, unsafe extern "C" fn($($argument),*) -> $result>(
                            super::symbol(library, stringify!($name))?,
                        )
                    },)*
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
use {table, types};
