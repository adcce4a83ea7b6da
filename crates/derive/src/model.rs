//! `#[model]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{
    Error, Expr, ExprStruct, FnArg, Ident, ImplItem, ImplItemFn, ItemImpl, Local, Pat, Result,
    Signature, Stmt, Visibility, parse_quote,
};

pub fn expand(mut block: ItemImpl) -> Result<TokenStream> {
    let name = block.self_ty.clone();
    if block.trait_.is_some() || !block.generics.params.is_empty() {
        return Err(Error::new_spanned(
            name,
            "#[model] goes on `impl Name`; for a generic model, use #[derive(Module)]",
        ));
    }
    let new = block.items.iter_mut().find_map(|item| match item {
        ImplItem::Fn(function) if function.sig.ident == "new" => Some(function),
        _ => None,
    });
    let new = new.ok_or_else(|| Error::new_spanned(&name, "#[model] needs a `fn new`"))?;
    let (visibility, fields) = (new.vis.clone(), take_fields(new)?);
    let about = Vec::from_iter(
        block
            .attrs
            .extract_if(.., |attribute| attribute.path().is_ident("doc")),
    );
    let forward = block
        .items
        .extract_if(
            ..,
            |item| matches!(item, ImplItem::Fn(function) if is_layers(function)),
        )
        .next();
    let layer = forward.map(|mut forward| {
        if let ImplItem::Fn(ImplItemFn { vis, block, .. }) = &mut forward {
            *vis = Visibility::Inherited;
            *block = parse_quote!({ self.layer_label.run(stringify!(#name), move || #block) });
        }
        quote!(impl ::plimsoll::Layer for #name { #forward })
    });
    Ok(quote! {
        #(#about)*
        #[derive(::plimsoll::Module)]
        #visibility struct #name { #(#fields,)* layer_label: ::plimsoll::Label }
        #block
        #layer
    })
}

/// Declares each field of the literal that `new` ends with, which gives up their `#[module]` attributes and gains a label.
fn take_fields(new: &mut ImplItemFn) -> Result<Vec<TokenStream>> {
    let refusal = || {
        Error::new_spanned(
            &new.sig,
            "`new` must end with `Ok(Self { .. })` or `Self { .. }`",
        )
    };
    let Some((Stmt::Expr(ending, None), before)) = new.block.stmts.split_last_mut() else {
        return Err(refusal());
    };
    let (ending, scope) = (
        literal(ending).ok_or_else(refusal)?,
        Scope(&new.sig, before),
    );
    let fields = ending.fields.iter_mut().map(|field| {
        let (member, visibility) = (field.member.to_token_stream(), &new.vis);
        let kind = scope.type_of(&field.expr).ok_or_else(|| {
            let advice = format!("this field's type cannot be read off; give it one above, with `let {member}: Type = ..;`");
            Error::new_spanned(&field, advice)
        })?;
        let options = field.attrs.extract_if(.., |attribute| attribute.path().is_ident("module"));
        Ok(quote!(#(#options)* #[allow(missing_docs, private_interfaces)] #visibility #member: #kind))
    });
    let fields = fields.collect();
    ending
        .fields
        .push(parse_quote!(layer_label: ::core::default::Default::default()));
    fields
}

fn literal(ending: &mut Expr) -> Option<&mut ExprStruct> {
    match ending {
        Expr::Struct(literal) => Some(literal),
        Expr::Call(call) => literal(call.args.first_mut()?),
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

/// The arguments of `new`, and its statements so far.
struct Scope<'a>(&'a Signature, &'a [Stmt]);

impl Scope<'_> {
    /// The `Type` of `Type::function(..)`, or the type of a variable. Methods are taken to be setters, unless a variable's own.
    fn type_of(&self, value: &Expr) -> Option<TokenStream> {
        match value {
            Expr::Try(outer) => self.type_of(&outer.expr),
            Expr::Paren(outer) => self.type_of(&outer.expr),
            Expr::MethodCall(setter) if !matches!(*setter.receiver, Expr::Path(_)) => {
                self.type_of(&setter.receiver)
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
            Expr::Path(variable) => self.declared(variable.path.get_ident()?),
            _ => None,
        }
    }

    fn declared(&self, name: &Ident) -> Option<TokenStream> {
        let is_it = |pattern: &Pat| matches!(pattern, Pat::Ident(found) if found.ident == *name);
        let Some((last, before)) = self.1.split_last() else {
            return self.0.inputs.iter().find_map(|input| match input {
                FnArg::Typed(input) if is_it(&input.pat) => Some(input.ty.to_token_stream()),
                _ => None,
            });
        };
        let before = Scope(self.0, before);
        match last {
            Stmt::Local(Local {
                pat: Pat::Type(typed),
                ..
            }) if is_it(&typed.pat) => Some(typed.ty.to_token_stream()),
            Stmt::Local(local) if is_it(&local.pat) => before.type_of(&local.init.as_ref()?.expr),
            _ => before.declared(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use syn::parse_quote;

    #[test]
    fn a_field_of_no_known_type_is_told_how_to_get_one() {
        let block = parse_quote!(impl Net { fn new(width: usize) -> Self { let width = width.pow(2); Self { width } } });
        assert!(
            super::expand(block)
                .unwrap_err()
                .to_string()
                .contains("`let width: Type = ..;`")
        );
    }
}
