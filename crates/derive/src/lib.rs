//! Plimsoll's macros. Programs use the `plimsoll` crate instead.
#![forbid(unsafe_code)]

mod locate;
mod math;
mod model;
mod module;

use proc_macro::TokenStream;
use syn::{Error, parse_macro_input};

/// Registers every field of a struct under its own name.
///
/// A field that is no `Module` is a compile error, so nothing is left out by accident. Mark it
/// `#[module(skip)]` to leave it out on purpose. `#[module(rename = "G_A")]` gives another name.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    module::expand(parse_macro_input!(input))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

/// Declares a struct from its constructor, so that a model reads as a class of PyTorch's does. It goes on
/// `impl Name`, whose `new` ends with `Ok(Self { .. })`.
///
/// A field has the type that its value starts with, as `Linear` in `Linear::new(..)?.with_bias(false)`. A variable
/// has the type of its argument or its `let`, so `let blocks: Vec<Block> = ..;` serves any other.
/// The struct derives `Module`, whose attributes may stand on the fields in `new`. It and its fields are as public as `new`,
/// which any other constructor should call. A `forward(&self, x: &Tensor) -> Result<Tensor>` makes it a `Layer` that errors name.
#[proc_macro_attribute]
pub fn model(_: TokenStream, item: TokenStream) -> TokenStream {
    model::expand(parse_macro_input!(item))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

/// Arithmetic as on paper: `math!(a * b + c.exp() * d - 2.0 * x)` is a `Result<Tensor>`.
///
/// Operands are borrowed. Each may be a tensor, a `Parameter`, a `Buffer`, a number of any type, or a call
/// that gives one of those or a `Result<Tensor>`. Calls chain with no `?`, as in `(x - mean).square().mean()`,
/// and the first error ends it. A call's arguments, a cast and a block are ordinary Rust.
///
/// The operators are `+`, `-`, `*`, `/` and negation. `/` gives a fraction, between whole numbers too.
#[proc_macro]
pub fn math(input: TokenStream) -> TokenStream {
    math::expand(&parse_macro_input!(input)).into()
}

/// Has the errors of a public function, or of each in an `impl`, name the caller's file and line.
#[proc_macro_attribute]
pub fn locate_errors(_: TokenStream, item: TokenStream) -> TokenStream {
    locate::expand(parse_macro_input!(item)).into()
}
