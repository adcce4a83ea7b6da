//! `math!`. The types that it leans on are in `plimsoll_tensor::math`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{BinOp, Expr, Ident, Lifetime, UnOp};

pub fn expand(formula: &Expr) -> TokenStream {
    let (label, result) = (label(), term(formula));
    quote!(({
        #[allow(unused_imports)]
        use ::plimsoll::math_terms::{Operand as _, Plain as _};
        #[allow(unused_labels)]
        let result: ::plimsoll::Result<::plimsoll::Tensor> = #label: { ::core::result::Result::Ok(#result) };
        result
    }))
}

fn label() -> Lifetime {
    Lifetime::new("'math", Span::mixed_site())
}

/// A `?` that leaves only the formula.
fn checked(result: &TokenStream) -> TokenStream {
    let label = label();
    quote!(match #result {
        ::core::result::Result::Ok(value) => value,
        ::core::result::Result::Err(error) => break #label ::core::result::Result::Err(error),
    })
}

/// The tensor or the number that an expression stands for.
fn term(expression: &Expr) -> TokenStream {
    arithmetic(expression).unwrap_or_else(|| match bare(expression) {
        // It is dropped before its op runs, which can then take over its buffer.
        call @ (Expr::Call(_)
        | Expr::MethodCall(_)
        | Expr::Macro(_)
        | Expr::If(_)
        | Expr::Match(_)) => {
            let made = unwrapped(&chain(call));
            quote_spanned!(call.span()=> match #made { made => made.math_term() })
        }
        place => quote_spanned!(place.span()=> (#place).math_term()),
    })
}

/// `None` unless the outermost operator is one of ours.
fn arithmetic(expression: &Expr) -> Option<TokenStream> {
    let (name, span, operands) = match bare(expression) {
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
            ("negated", unary.op.span(), vec![&unary.expr])
        }
        Expr::Binary(binary) => {
            let name = match binary.op {
                BinOp::Add(_) => "plus",
                BinOp::Sub(_) => "minus",
                BinOp::Mul(_) => "times",
                BinOp::Div(_) => "over",
                _ => return None,
            };
            (name, binary.op.span(), vec![&binary.left, &binary.right])
        }
        _ => return None,
    };
    let family = if operands.len() == 1 {
        "Negate"
    } else {
        "Combine"
    };
    let [family, name] = [family, name].map(|word| Ident::new(word, span));
    let operands = operands.into_iter().map(|operand| term(operand));
    Some(checked(
        &quote_spanned!(span=> ::plimsoll::math_terms::#family::#name(#(#operands),*)),
    ))
}

/// The expression, with each receiver of a method taken out of its `Result`.
fn chain(expression: &Expr) -> TokenStream {
    let Expr::MethodCall(call) = expression else {
        return expression.to_token_stream();
    };
    let receiver = match (arithmetic(&call.receiver), bare(&call.receiver)) {
        (Some(term), _) => unwrapped(&term),
        (None, inner @ (Expr::Call(_) | Expr::MethodCall(_))) => unwrapped(&chain(inner)),
        (None, _) => return expression.to_token_stream(),
    };
    let (method, types, arguments) = (&call.method, &call.turbofish, &call.args);
    quote_spanned!(method.span()=> (#receiver).#method #types(#arguments))
}

fn unwrapped(made: &TokenStream) -> TokenStream {
    checked(&quote!(::plimsoll::math_terms::Made(#made).unwrapped()))
}

fn bare(expression: &Expr) -> &Expr {
    match expression {
        Expr::Paren(outer) => bare(&outer.expr),
        Expr::Group(outer) => bare(&outer.expr),
        _ => expression,
    }
}
