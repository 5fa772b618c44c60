// Reads a data logger's binary dump: "LOG1", a count, and that many records of 16 bytes. All
// numbers are big-endian. A record has these fields:
//
//   sequence: u32   sensor: 6 ASCII bytes, padded with spaces   time: u32   centidegrees: i16
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "poller-sdk/poller.h"

enum { HEADER_SIZE = 8, RECORD_SIZE = 16, NAME_SIZE = 6 };
enum { NAME_OFFSET = 4, TIME_OFFSET = 10, TEMPERATURE_OFFSET = 14 };

static uint32_t read_u32(const uint8_t *at) {
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

static int16_t read_i16(const uint8_t *at) {
    return (int16_t)(at[0] << 8 | at[1]);
}

static poller_json read_record(const uint8_t *record) {
    char sensor[NAME_SIZE + 1] = {0};
    for (int index = 0; index < NAME_SIZE && isgraph(record[NAME_OFFSET + index]); index++) {
        sensor[index] = (char)record[NAME_OFFSET + index];
    }
    uint32_t sequence = read_u32(record);
    uint32_t time = read_u32(record + TIME_OFFSET);
    double celsius = read_i16(record + TEMPERATURE_OFFSET) / 100.0;
    return poller_format(
        "{\"sequence\":%" PRIu32 ",\"sensor\":%s,\"time\":%" PRIu32 ",\"celsius\":%.2f}",
        sequence, poller_quote(sensor).text, time, celsius);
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
    for (size_t offset = HEADER_SIZE; offset < page->body_length; offset += RECORD_SIZE) {
        poller_push(items, read_record(page->body + offset));
    }
    return NULL;
}

const char *poller_watermark(poller_json item, const poller_page *page, poller_json *watermark) {
    *watermark = poller_get(item, "sequence");
    return NULL;
}
