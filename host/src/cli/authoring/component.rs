//! Makes a component of the core module that a compiler for WASI preview 1 has produced.

use anyhow::Result;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_bindgen_core::wit_parser::{Resolve, WorldId};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};

use super::tool::BuildFailed;
use super::world::{self, World};

/// Returns the component in which the `core` module implements the `world`.
pub(super) fn from_core(mut core: Vec<u8>, world: &World) -> Result<Vec<u8>> {
    let (resolve, world_id) = parse_wit(&world.to_wit(), world::NAME)?;
    embed_component_metadata(&mut core, &resolve, world_id, StringEncoding::UTF8)?;
    let component = encode_component(&core).map_err(|error| {
        BuildFailed(format!("the result cannot be made a component: {error:#}"))
    })?;
    Ok(component)
}

/// Returns the WIT package in this text, and the world of this name in it.
pub(super) fn parse_wit(wit: &str, world_name: &str) -> Result<(Resolve, WorldId)> {
    let mut resolve = Resolve::default();
    let package = resolve.push_str("logic.wit", wit)?;
    let world_id = resolve.select_world(&[package], Some(world_name))?;
    Ok((resolve, world_id))
}

/// Wraps a core module as a component, with the adapter from WASI preview 1 to preview 2.
fn encode_component(core: &[u8]) -> Result<Vec<u8>> {
    ComponentEncoder::default()
        .validate(true)
        .module(core)?
        .adapter(
            WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
            WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
        )?
        .encode()
}
