//! `#[model]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{
    Error, Expr, ExprStruct, FieldValue, FnArg, ImplItem, ImplItemFn, ItemImpl, Pat, PatType,
    Result, Stmt, Visibility,
};

pub fn expand(mut block: ItemImpl) -> Result<TokenStream> {
    let name = block.self_ty.clone();
    if block.trait_.is_some() || !block.generics.params.is_empty() {
        return Err(Error::new_spanned(
            name,
            "#[model] goes on `impl Name`; for a generic model, use #[derive(Module)]",
        ));
    }
    let new = functions(&block).find(|function| function.sig.ident == "new");
    let new = new.ok_or_else(|| Error::new_spanned(&name, "#[model] needs a `fn new`"))?;
    let ending = new.block.stmts.last().and_then(|last| match last {
        Stmt::Expr(ending, None) => literal(ending),
        _ => None,
    });
    let ending = ending.ok_or_else(|| {
        Error::new_spanned(
            &new.sig,
            "`new` must end with `Ok(Self { .. })` or `Self { .. }`",
        )
    })?;
    let visibility = new.vis.clone();
    let fields = ending.fields.iter().map(|field| {
        let (member, kind) = (&field.member, type_of(field, new)?);
        Ok(quote!(#[allow(missing_docs, private_interfaces)] #visibility #member: #kind))
    });
    let fields = fields.collect::<Result<Vec<_>>>()?;
    let about = Vec::from_iter(
        block
            .attrs
            .extract_if(.., |attribute| attribute.path().is_ident("doc")),
    );
    let layer = block
        .items
        .extract_if(
            ..,
            |item| matches!(item, ImplItem::Fn(function) if is_layers(function)),
        )
        .next();
    let layer = layer.map(|mut forward| {
        if let ImplItem::Fn(forward) = &mut forward {
            forward.vis = Visibility::Inherited;
        }
        quote!(impl ::plimsoll::Layer for #name { #forward })
    });
    Ok(quote! {
        #(#about)*
        #[derive(::plimsoll::Module)]
        #visibility struct #name { #(#fields),* }
        #block
        #layer
    })
}

fn functions(block: &ItemImpl) -> impl Iterator<Item = &ImplItemFn> {
    block.items.iter().filter_map(|item| match item {
        ImplItem::Fn(function) => Some(function),
        _ => None,
    })
}

fn literal(ending: &Expr) -> Option<&ExprStruct> {
    match ending {
        Expr::Struct(literal) => Some(literal),
        Expr::Call(call) => literal(call.args.first()?),
        _ => None,
    }
}

/// Whether it is `forward(&self, _: &Tensor) -> Result<Tensor>`.
fn is_layers(function: &ImplItemFn) -> bool {
    let text = |tokens: &dyn ToTokens| {
        tokens
            .to_token_stream()
            .to_string()
            .replace(' ', "")
            .replace("plimsoll::", "")
    };
    let inputs = Vec::from_iter(function.sig.inputs.iter().map(|input| text(input)));
    function.sig.ident == "forward"
        && matches!(&inputs[..], [receiver, input] if receiver == "&self" && input.ends_with(":&Tensor"))
        && text(&function.sig.output) == "->Result<Tensor>"
}

fn type_of(field: &FieldValue, new: &ImplItemFn) -> Result<TokenStream> {
    made_by(&field.expr, new).ok_or_else(|| {
        let member = field.member.to_token_stream();
        let advice = format!("this field's type cannot be read off; give it one above, with `let {member}: Type = ..;`");
        Error::new_spanned(field, advice)
    })
}

/// The `Type` of `Type::function(..)` and any setters, or the type of a variable.
fn made_by(value: &Expr, new: &ImplItemFn) -> Option<TokenStream> {
    match value {
        Expr::Try(outer) => made_by(&outer.expr, new),
        Expr::Paren(outer) => made_by(&outer.expr, new),
        Expr::MethodCall(setter) if !matches!(*setter.receiver, Expr::Path(_)) => {
            made_by(&setter.receiver, new)
        }
        Expr::Call(call) => {
            let Expr::Path(function) = &*call.func else {
                return None;
            };
            let parts = &function.path.segments;
            let last = parts
                .iter()
                .rposition(|part| part.ident.to_string().starts_with(char::is_uppercase))?;
            let parts = parts.iter().take(last + 1);
            Some(quote!(#(#parts)::*))
        }
        Expr::Path(variable) => declared(variable.path.get_ident()?, new),
        _ => None,
    }
}

fn declared(name: &syn::Ident, new: &ImplItemFn) -> Option<TokenStream> {
    let is_it = |pattern: &Pat| matches!(pattern, Pat::Ident(found) if found.ident == *name);
    let typed = |typed: &PatType| is_it(&typed.pat).then(|| Some(typed.ty.to_token_stream()));
    let in_body = new
        .block
        .stmts
        .iter()
        .rev()
        .find_map(|statement| match statement {
            Stmt::Local(local) => match &local.pat {
                Pat::Type(pattern) => typed(pattern),
                pattern if is_it(pattern) => {
                    let value = local.init.as_ref().map(|init| &*init.expr);
                    Some(
                        value
                            .filter(|value| !matches!(value, Expr::Path(_)))
                            .and_then(|value| made_by(value, new)),
                    )
                }
                _ => None,
            },
            _ => None,
        });
    let in_signature = || {
        new.sig.inputs.iter().find_map(|input| match input {
            FnArg::Typed(input) => typed(input),
            FnArg::Receiver(_) => None,
        })
    };
    in_body.or_else(in_signature)?
}

#[cfg(test)]
mod tests {
    use syn::parse_quote;

    #[test]
    fn a_field_of_no_known_type_is_told_how_to_get_one() {
        let block = parse_quote!(impl Net { fn new(width: usize) -> Self { let width = width; Self { width } } });
        assert!(
            super::expand(block)
                .unwrap_err()
                .to_string()
                .contains("`let width: Type = ..;`")
        );
    }
}
