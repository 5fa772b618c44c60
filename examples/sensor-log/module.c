// A data logger's binary dump: "LOG1", a count, and that many records of 16 bytes, all big-endian.
//
//   sequence: u32   sensor: 6 ASCII bytes, padded with spaces   time: u32   centidegrees: i16
#include <inttypes.h>
#include <string.h>

#include "poller-sdk/poller.h"

enum { HEADER_SIZE = 8, RECORD_SIZE = 16, NAME_SIZE = 6 };

static uint32_t read_u32(const uint8_t *at) {
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

const char *poller_split(const poller_page *page, poller_items *items) {
    if (page->body_length < HEADER_SIZE || memcmp(page->body, "LOG1", 4) != 0) {
        return POLLER_ERROR("the body is not a LOG1 dump");
    }
    // No parser would notice that a binary body ends early, so the count has to.
    uint64_t count = read_u32(page->body + 4);
    if (page->body_length != HEADER_SIZE + count * RECORD_SIZE) {
        return POLLER_ERROR("%zu bytes are not %" PRIu64 " records", page->body_length, count);
    }
    for (const uint8_t *record = page->body + HEADER_SIZE; count-- > 0; record += RECORD_SIZE) {
        char sensor[NAME_SIZE + 1] = {0};
        for (int at = 0; at < NAME_SIZE && record[4 + at] > ' ' && record[4 + at] < 0x7F; at++) {
            sensor[at] = (char)record[4 + at];
        }
        poller_push(items, poller_format(
            "{\"sequence\":%" PRIu32 ",\"sensor\":%s,\"time\":%" PRIu32 ",\"celsius\":%.2f}",
            read_u32(record), poller_quote(sensor).text, read_u32(record + 10),
            (int16_t)(record[14] << 8 | record[15]) / 100.0));
    }
    return NULL;
}

const char *poller_watermark(poller_json item, const poller_page *page, poller_json *watermark) {
    *watermark = poller_get(item, "sequence");
    return NULL;
}
