//! The `#[module]` attribute, which exports the hooks that an `impl Logic` block defines as WIT
//! interfaces. Use it through `poller_sdk`.

use proc_macro::TokenStream;
use quote::{format_ident, quote};
use syn::{ImplItem, ItemImpl, parse_macro_input, parse_quote};

/// The methods of `Logic` that have an interface of their own to export.
const HOOKS: [&str; 11] = [
    "list_path",
    "check_response",
    "until",
    "split",
    "key",
    "watermark",
    "compare",
    "deleted_when",
    "response_watermark",
    "count_rows",
    "next_page",
];

/// Makes an `impl Logic` block the crate's module, exporting just the hooks that it defines.
/// It also sets the crate's allocator.
#[proc_macro_attribute]
pub fn module(arguments: TokenStream, input: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as syn::parse::Nothing);
    let mut block = parse_macro_input!(input as ItemImpl);
    if block.trait_.is_none() {
        let message = "put #[module] on the `impl Logic for …` block";
        return syn::Error::new_spanned(&block.self_ty, message)
            .into_compile_error()
            .into();
    }
    let has_item_type = block
        .items
        .iter()
        .any(|item| matches!(item, ImplItem::Type(_)));
    if !has_item_type {
        block.items.push(parse_quote!(
            type Item = ::poller_sdk::Value;
        ));
    }

    let logic = &block.self_ty;
    let exports = interfaces_to_export(&block).into_iter().map(|interface| {
        let module = format_ident!("{interface}");
        let export = format_ident!("export_{interface}");
        let bindings = quote!(::poller_sdk::__exports::#module);
        quote!(#bindings::#export!(__Exported with_types_in #bindings);)
    });

    quote! {
        // Concrete return types are what let the author's tests inspect the hooks' results.
        #[allow(refining_impl_trait)]
        #block

        #[cfg(target_family = "wasm")]
        const _: () = {
            type __Exported = ::poller_sdk::__exports::Exported<#logic>;
            #(#exports)*

            #[global_allocator]
            static HEAP: ::poller_sdk::__exports::Heap = ::poller_sdk::__exports::Heap::new();
        };

        // Nothing exports the module in a native build, where it would look unused.
        #[cfg(not(target_family = "wasm"))]
        const _: fn(&#logic) -> ::poller_sdk::Result<()> =
            <#logic as ::poller_sdk::Logic>::check_settings;
    }
    .into()
}

/// Returns the interfaces that the block needs, by the names of their modules in
/// `poller_sdk::__exports`.
fn interfaces_to_export(block: &ItemImpl) -> Vec<&'static str> {
    let mut interfaces = Vec::new();
    for item in &block.items {
        if let ImplItem::Fn(method) = item
            && let Some(hook) = HOOKS.into_iter().find(|hook| method.sig.ident == hook)
        {
            interfaces.push(hook);
            if hook == "split" {
                interfaces.push("item_arrays");
            }
        }
    }
    // Every module has this one, which also checks that the settings deserialise.
    interfaces.push("check_settings");
    interfaces
}
