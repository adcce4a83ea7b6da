//! The kernels' source: the files in `kernels/`, and the table of elementwise functions in C++.

use std::sync::LazyLock;

use plimsoll_cpu::{Definition, Expr, Function, Source};

const PRELUDE: &str = concat!(
    include_str!("kernels/common.cu"),
    include_str!("kernels/primitives.cu"),
);

const KERNELS: &str = concat!(
    include_str!("kernels/elementwise.cu"),
    include_str!("kernels/mixed.cu"),
    include_str!("kernels/lanes.cu"),
    include_str!("kernels/lookup.cu"),
    include_str!("kernels/product.cu"),
    include_str!("kernels/product_grouped.cu"),
    include_str!("kernels/random.cu"),
    include_str!("kernels/reduce.cu"),
    include_str!("kernels/reduce_convolution.cu"),
    include_str!("kernels/reduce_moments.cu"),
    include_str!("kernels/reduce_norm.cu"),
    include_str!("kernels/resample.cu"),
    include_str!("kernels/resample_filter.cu"),
    include_str!("kernels/rotary.cu"),
    include_str!("kernels/rows.cu"),
    include_str!("kernels/scaled_attention.cu"),
    include_str!("kernels/scaled_attention_copies.cu"),
    include_str!("kernels/squares.cu"),
    include_str!("kernels/standardise.cu"),
    include_str!("kernels/update.cu"),
);

/// All the kernels, as one program of CUDA C++.
pub fn kernel_source() -> &'static str {
    static SOURCE: LazyLock<String> = LazyLock::new(|| [PRELUDE, &functions(), KERNELS].concat());
    &SOURCE
}

/// The case of a kernel's `switch`.
pub(crate) fn code(function: Function, is_gradient: bool) -> u32 {
    2 * function as u32 + u32::from(is_gradient)
}

/// A device function for each entry, and three lists of `CASE(code, value)` in the kernels' own terms.
fn functions() -> String {
    let mut source = String::from("namespace function {\n");
    let [mut vectorised, mut other, mut exact] = [const { String::new() }; 3];
    for &function in Function::ALL {
        let definition = function.definition();
        source += &device_function(function.name(), function.is_exact(), definition);
        let floats = match function.cost().is_vectorised() {
            true => &mut vectorised,
            false => &mut other,
        };
        let case = |is_gradient, value: Expr| {
            let value = print(
                value,
                &["a", "b", "c"][usize::from(is_gradient)..],
                &["f.settings[0]", "f.settings[1]"],
            );
            format!(" CASE({}, ({value}))", code(function, is_gradient))
        };
        let arguments = (0..definition.inputs.len()).map(Expr::Input);
        let arguments = arguments.chain((0..definition.settings.len()).map(Expr::Setting));
        let value = case(
            false,
            Expr::Call(function, Vec::from_iter(arguments).leak()),
        );
        *floats += &value;
        if let [gradient] = definition.gradients[..] {
            *floats += &case(true, gradient);
        }
        if function.is_exact() {
            exact += &value;
        }
    }
    format!(
        "{source}}}\n#define VECTORISED_FORMULAS(CASE){vectorised}\n#define OTHER_FORMULAS(CASE){other}\n\
         #define EXACT_FORMULAS(CASE){exact}\n"
    )
}

fn device_function(name: &str, is_exact: bool, definition: &Definition) -> String {
    let (template, number) = match is_exact {
        true => ("template <typename T> ", "T"),
        false => ("", "float"),
    };
    let names = definition.inputs.iter().chain(definition.settings);
    let parameters = Vec::from_iter(names.map(|name| format!("{number} {name}"))).join(", ");
    let value = match definition.value {
        Source::Primitive(text) => text.into(),
        Source::Composed(value) => print(value, definition.inputs, definition.settings),
    };
    format!("{template}DEVICE {number} {name}({parameters}) {{ return {value}; }}\n")
}

/// A gradient's kernel gets the result's gradient as `a`, and the input or the result as `b`.
fn print(expr: Expr, inputs: &[&str], settings: &[&str]) -> String {
    match expr {
        Expr::Input(place) => inputs[place].into(),
        Expr::Output => "b".into(),
        Expr::Gradient => "a".into(),
        Expr::Setting(place) => settings[place].into(),
        Expr::Number(number) => format!("{number:?}f"),
        Expr::Call(function, arguments) => {
            let arguments = Vec::from_iter(arguments.iter().map(|&it| print(it, inputs, settings)));
            format!("function::{}({})", function.name(), arguments.join(", "))
        }
    }
}
