//! Lets the copies of a definition share each part that is the same for them. There may be 100,000
//! copies, which differ in little more than a URL and a token.

use std::sync::Arc;

use crate::model::source::SourceSpec;

/// Replaces each part of a new `copy` by that of its `sibling`, if the two are equal.
pub fn share_parts(copy: &mut SourceSpec, sibling: &SourceSpec) {
    share(&mut copy.hooks, &sibling.hooks);
    share(&mut copy.watermark, &sibling.watermark);
    share(&mut copy.wait, &sibling.wait);
    share(&mut copy.output, &sibling.output);
    share(&mut copy.fetch.request.query, &sibling.fetch.request.query);
    let (http, siblings) = (Arc::make_mut(&mut copy.fetch.http), &sibling.fetch.http);
    share(&mut http.origins, &siblings.origins);
    share(&mut http.pool, &siblings.pool);
    share(&mut http.limits, &siblings.limits);
}

fn share<T: PartialEq + ?Sized>(own: &mut Arc<T>, other: &Arc<T>) {
    if own == other {
        *own = other.clone();
    }
}
