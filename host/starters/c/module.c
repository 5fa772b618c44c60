// The hooks for an API that answers like sample.json.
#include "poller-sdk/poller.h"

const char *poller_split(const poller_page *page, poller_items *items) {
    poller_json list = poller_get(page->json, "items");
    if (!poller_is_array(list)) return POLLER_ERROR("the body is not JSON with a list of `items`");
    poller_json item = {0};
    while (poller_next(list, &item)) poller_push(items, item);
    return NULL;
}

const char *poller_key(poller_json item, const poller_page *page, poller_json *key) {
    *key = poller_get(item, "id");
    return NULL;
}

const char *poller_watermark(poller_json item, const poller_page *page, poller_json *watermark) {
    *watermark = poller_get(item, "updated");
    return watermark->text ? NULL : POLLER_ERROR("the item has no `updated`");
}

const char *poller_next_url(const poller_page *page, const char **url) {
    *url = poller_string(poller_get(page->json, "next"));
    return NULL;
}
