//! `#[locate_errors]`.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{Attribute, Block, ImplItem, Item, ReturnType, Signature, Type, Visibility, parse_quote};

pub fn expand(mut item: Item) -> TokenStream {
    match &mut item {
        Item::Fn(function) => wrap(&mut function.attrs, &function.sig, &mut function.block),
        Item::Impl(block) => {
            for item in &mut block.items {
                if let ImplItem::Fn(method) = item
                    && (block.trait_.is_some() || matches!(method.vis, Visibility::Public(_)))
                {
                    wrap(&mut method.attrs, &method.sig, &mut method.block);
                }
            }
        }
        _ => {}
    }
    item.into_token_stream()
}

/// The closure keeps the calls in the body from taking the caller's place for their own.
fn wrap(attributes: &mut Vec<Attribute>, signature: &Signature, body: &mut Block) {
    if let ReturnType::Type(_, output) = &signature.output
        && let Type::Path(output) = &**output
        && (output.path.segments.last()).is_some_and(|last| last.ident == "Result")
    {
        attributes.push(parse_quote!(#[track_caller]));
        *body = parse_quote!({ ::plimsoll_tensor::located(move || #body) });
    }
}
