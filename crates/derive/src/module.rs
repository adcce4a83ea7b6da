//! `#[derive(Module)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, LitStr, Member, Result, parse_quote};

pub fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(
            input.ident.span(),
            "Module can be derived only for a struct",
        ));
    };
    let is_generic = input.generics.type_params().next().is_some();
    let mut visits = Vec::new();
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let Some(name) = registered_name(field, &member)? else {
            continue;
        };
        let field_type = &field.ty;
        visits.push(quote_spanned!(field_type.span()=> walk.child(#name, &self.#member);));
        if is_generic {
            let bounds = &mut input.generics.make_where_clause().predicates;
            bounds.push(parse_quote!(#field_type: ::plimsoll::Module));
        }
    }
    let name = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::plimsoll::Module for #name #arguments #bounds {
            fn visit(&self, walk: &mut ::plimsoll::Walk) {
                let _ = &walk;
                #(#visits)*
            }
        }
    })
}

/// The field's name in weight files, or `None` if it is skipped.
fn registered_name(field: &Field, member: &Member) -> Result<Option<String>> {
    let mut skipped = false;
    let mut name = match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(position) => position.index.to_string(),
    };
    for attribute in field
        .attrs
        .iter()
        .filter(|attribute| attribute.path().is_ident("module"))
    {
        attribute.parse_nested_meta(|option| {
            if option.path.is_ident("skip") {
                skipped = true;
            } else if option.path.is_ident("rename") {
                name = option.value()?.parse::<LitStr>()?.value();
            } else {
                return Err(option.error("expected `skip` or `rename = \"...\"`"));
            }
            Ok(())
        })?;
    }
    Ok((!skipped).then_some(name))
}
