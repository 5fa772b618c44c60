// The hooks that no example has, each steered by the body. A test expects "no id" on line 34.
#include <stdio.h>

#include "poller-sdk/poller.h"

const char *poller_check_settings(poller_json settings) {
    return poller_get(settings, "bad").text ? POLLER_ERROR("a bad setting") : NULL;
}

const char *poller_check_response(const poller_page *page, poller_verdict *verdict) {
    if (page->status == 410) verdict->kind = POLLER_RESET;
    return NULL;
}

const char *poller_until(const poller_page *page, poller_verdict *verdict) {
    if (!page->json.text) return POLLER_ERROR("not JSON");
    poller_json state = poller_get(page->json, "state");
    if (poller_is(state, "\"later\"")) {
        verdict->milliseconds = 250;
    } else if (poller_is(state, "\"never\"")) {
        verdict->kind = POLLER_FAIL;
        verdict->reason = "no luck";
    } else if (poller_is(state, "\"done\"")) {
        verdict->kind = POLLER_DONE;
    }
    return NULL;
}

const char *poller_key(poller_json item, const poller_page *page, poller_json *key) {
    poller_json id = poller_get(item, "id");
    // The key is decoded and quoted again, so that the test covers both.
    const char *inner = poller_string(poller_get(id, "inner"));
    *key = poller_quote(inner);
    return inner ? NULL : POLLER_ERROR("no id");
}

const char *poller_split(const poller_page *page, poller_items *items) {
    const char *note = poller_find(page->headers, "x-note");
    const char *next = poller_find(page->links, "next");
    printf("splitting %s %s %.*s %d", note, next, (int)page->watermark.length, page->watermark.text,
           (int)page->number);
    if (poller_get(page->window, "end").text) poller_push(items, page->window);
    poller_json list = poller_get(page->json, "items");
    poller_json item = {0};
    while (poller_next(list, &item)) poller_push(items, item);
    return NULL;
}

const char *poller_response_watermark(const poller_page *page, poller_json *token) {
    *token = poller_get(page->json, "token");
    return NULL;
}

const char *poller_count_rows(const poller_page *page, uint64_t *count) {
    *count = poller_get(page->json, "rows").text[0] - '0';
    return NULL;
}

const char *poller_compare(poller_json item, const poller_page *page, poller_json *part) {
    *part = poller_get(item, "state");
    return NULL;
}

const char *poller_deleted_when(poller_json item, const poller_page *page, bool *is_deleted) {
    *is_deleted = poller_is(poller_get(item, "gone"), "true");
    return NULL;
}
