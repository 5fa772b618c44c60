// The rules of a shop's order API: it pages by cursor, reports errors inside a 200, and lists test
// orders among the real ones.
#include <string.h>

#include "poller-sdk/poller.h"

// A listing can be of any size, since poller may then read it in slices.
const char *poller_list_path(poller_json settings, const char *format, poller_json *path) {
    *path = poller_format("[\"orders\"]");
    return NULL;
}

const char *poller_check_response(const poller_page *page, poller_verdict *verdict) {
    const char *error = poller_string(poller_get(page->json, "error"));
    if (error && strcmp(error, "throttled") == 0) {
        verdict->kind = POLLER_RETRY;
        verdict->milliseconds = 1000;
    } else if (error) {
        verdict->kind = POLLER_FAIL;
        verdict->reason = POLLER_ERROR("the shop says: %s", error);
    }
    return NULL;
}

const char *poller_split(const poller_page *page, poller_items *items) {
    poller_json orders = poller_get(page->json, "orders");
    if (!poller_is_array(orders)) return POLLER_ERROR("the body has no list of `orders`");
    bool include_tests = poller_is(poller_get(page->settings, "include_tests"), "true");
    poller_json order = {0};
    while (poller_next(orders, &order)) {
        bool is_test = poller_is(poller_get(order, "test"), "true");
        if (include_tests || !is_test) poller_push(items, order);
    }
    return NULL;
}

const char *poller_key(poller_json order, const poller_page *page, poller_json *key) {
    *key = poller_get(order, "id");
    return NULL;
}

const char *poller_watermark(poller_json order, const poller_page *page, poller_json *watermark) {
    *watermark = poller_get(order, "updated");
    return NULL;
}

const char *poller_next_cursor(const poller_page *page, poller_json *cursor) {
    *cursor = poller_get(page->json, "next");
    return NULL;
}
