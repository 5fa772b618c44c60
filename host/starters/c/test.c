#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "poller-sdk/poller.h"

int main(void) {
    static char body[1 << 20];
    FILE *sample = fopen("sample.json", "rb");
    assert(sample);
    poller_page page = poller_test_page(body, fread(body, 1, sizeof body, sample));
    fclose(sample);

    poller_items items = {0};
    poller_json key = {0}, watermark = {0};
    const char *url = NULL;
    assert(!poller_split(&page, &items) && items.count == 2);
    assert(!poller_key(items.values[1], &page, &key) && poller_is(key, "\"b\""));
    assert(!poller_watermark(items.values[1], &page, &watermark));
    assert(poller_is(watermark, "\"2026-01-03T08:00:00Z\""));
    assert(!poller_next_url(&page, &url) && strcmp(url, "/items?page=2") == 0);
    puts("ok");
}
