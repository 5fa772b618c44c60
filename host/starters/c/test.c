// Tests the hooks on sample.json natively, without building the module.
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "poller-sdk/poller.h"

int main(void) {
    static char body[1 << 20];
    FILE *sample = fopen("sample.json", "rb");
    assert(sample);
    size_t length = fread(body, 1, sizeof body, sample);
    fclose(sample);
    poller_page page = poller_test_page(body, length);

    poller_items items = {0};
    assert(!poller_split(&page, &items));
    assert(items.count == 2);

    poller_json key = {0};
    assert(!poller_key(items.values[1], &page, &key));
    assert(poller_is(key, "\"b\""));

    poller_json watermark = {0};
    assert(!poller_watermark(items.values[1], &page, &watermark));
    assert(poller_is(watermark, "\"2026-01-03T08:00:00Z\""));

    const char *url = NULL;
    assert(!poller_next_url(&page, &url));
    assert(strcmp(url, "/items?page=2") == 0);
    puts("ok");
}
