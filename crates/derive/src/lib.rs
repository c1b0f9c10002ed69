//! `#[derive(Tree)]`, which lets a struct or an enum of tensors pass through traxel's transforms.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, Member, Path, Result, parse_quote};

/// Makes a struct or an enum a tree whose children are its fields. An enum's variant is part of the
/// structure, and not of the leaves' paths.
///
/// A field marked `#[tree(static)]` holds no tensors: it is part of the structure, so `jit`
/// traces again when it changes. It must be `Clone + Debug + PartialEq + Send + Sync`.
/// One marked `#[tree(frozen)]` is carried and saved, but neither differentiated nor decayed.
/// `#[tree(crate = path)]` on the type says where traxel is, if it has been renamed.
#[proc_macro_derive(Tree, attributes(tree))]
pub fn derive_tree(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    syn::parse(input)
        .and_then(expand)
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let traxel = crate_path(&input)?;
    let variants = match &input.data {
        Data::Struct(data) => vec![(None, &data.fields)],
        Data::Enum(data) => data
            .variants
            .iter()
            .map(|it| (Some(&it.ident), &it.fields))
            .collect(),
        Data::Union(_) => return Err(Error::new_spanned(&input.ident, "a union cannot be a tree")),
    };
    let generic = input.generics.type_params().next().is_some();
    let bounds = &mut input.generics.make_where_clause().predicates;
    let mut visit_arms = Vec::new();
    let mut map_arms = Vec::new();
    for (variant, fields) in variants {
        let label = variant.map(|variant| variant.unraw().to_string());
        let mut visits = Vec::from_iter(label.map(|it| quote!(visitor.fixed("variant", &#it);)));
        let mut bindings = Vec::new();
        let mut maps = Vec::new();
        for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
            let name = match &member {
                Member::Named(name) => name.unraw().to_string(),
                Member::Unnamed(index) => index.index.to_string(),
            };
            let ty = &field.ty;
            let method = visitor_method(field)?;
            let value = format_ident!("field_{index}", span = ty.span());
            bindings.push(quote!(#member: ref #value));
            visits.push(quote_spanned!(ty.span()=> visitor.#method(#name, #value);));
            if method == "fixed" {
                maps.push(quote!(#member: ::core::clone::Clone::clone(#value)));
                bounds.extend(generic.then(|| -> syn::WherePredicate {
                    parse_quote!(#ty: #traxel::tree::Fixed + ::core::clone::Clone)
                }));
            } else {
                maps.push(quote_spanned! {ty.span()=>
                    #member: #traxel::tree::Tree::map_leaves(#value, map)
                });
                // A bound on a field that holds the type itself could never be proved.
                if generic && !mentions(ty.to_token_stream(), &input.ident) {
                    bounds.push(parse_quote!(#ty: #traxel::tree::Tree));
                }
            }
        }
        let path = variant.map_or(quote!(Self), |variant| quote!(Self::#variant));
        visit_arms.push(quote!(#path { #(#bindings,)* } => { #(#visits)* }));
        map_arms.push(quote!(#path { #(#bindings,)* } => #path { #(#maps,)* },));
    }
    let name = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        #[allow(unused_variables)]
        impl #parameters #traxel::tree::Tree for #name #arguments #bounds {
            fn visit<'tree>(&'tree self, visitor: &mut #traxel::tree::Visitor<'tree, '_>) {
                match *self { #(#visit_arms)* }
            }

            fn map_leaves(
                &self,
                map: &mut dyn ::core::ops::FnMut(&#traxel::Tensor) -> #traxel::Tensor,
            ) -> Self {
                match *self { #(#map_arms)* }
            }
        }
    })
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == *name || ident == "Self",
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

fn crate_path(input: &DeriveInput) -> Result<Path> {
    let mut path = parse_quote!(::traxel);
    for attribute in input
        .attrs
        .iter()
        .filter(|attribute| attribute.path().is_ident("tree"))
    {
        attribute.parse_nested_meta(|meta| {
            if !meta.path.is_ident("crate") {
                return Err(meta.error("a type takes only `#[tree(crate = path)]`"));
            }
            path = meta.value()?.parse()?;
            Ok(())
        })?;
    }
    Ok(path)
}

/// The method of `Visitor` that is shown this field.
fn visitor_method(field: &Field) -> Result<Ident> {
    let Some(attribute) = field
        .attrs
        .iter()
        .find(|attribute| attribute.path().is_ident("tree"))
    else {
        return Ok(format_ident!("field"));
    };
    match attribute.parse_args_with(Ident::parse_any) {
        Ok(mark) if mark == "static" => Ok(format_ident!("fixed")),
        Ok(mark) if mark == "frozen" => Ok(mark),
        _ => Err(Error::new_spanned(
            attribute,
            "expected `#[tree(static)]` or `#[tree(frozen)]`",
        )),
    }
}
