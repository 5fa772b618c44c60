// Write a poller module in C: define the hooks below that you need, and no others.
//
// A hook returns NULL, or an error. That fails the poll, except that one from poller_key or
// poller_watermark sets just that item aside. An instance lives for one page and then all its
// memory goes, so nothing here needs to be freed.
#ifndef POLLER_H
#define POLLER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// One valid JSON value, as the text that it came in. `text` is NULL for a value that is missing.
typedef struct {
    const char *text;
    size_t length;
} poller_json;

// Missing unless all of `text` is one JSON value.
poller_json poller_parse(const char *text, size_t length);
// The member of an object. Missing if there is none, or `object` is not an object.
poller_json poller_get(poller_json object, const char *name);
// Steps `element` through an array, starting from a missing value. False after the last.
bool poller_next(poller_json array, poller_json *element);
bool poller_is_array(poller_json value);
// Whether the value is written just so, like "true" or "\"ready\"".
bool poller_is(poller_json value, const char *text);
// The content of a string, in UTF-8. NULL for any other value.
const char *poller_string(poller_json value);
// A JSON string with this content. Unlike a slice of the body, its `text` ends in a NUL.
poller_json poller_quote(const char *content);
// JSON made as by printf; aborts if the result is not JSON. For text, use poller_quote(…).text.
poller_json poller_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

typedef struct {
    const char *name;
    const char *value;
} poller_pair;

// One response, and where in the poll it came.
typedef struct {
    const uint8_t *body;
    size_t body_length;
    // The body decoded from its charset and parsed; missing if it is not JSON.
    poller_json json;
    uint16_t status;
    // Whether the source accepts the status. Only poller_check_response sees false.
    bool success;
    const char *url;
    // Headers have lower-case names, and links their rel. Each list ends with a NULL name.
    const poller_pair *headers;
    const poller_pair *links;
    poller_json settings;
    poller_json watermark;
    poller_json cursor;
    // In a chain: the data of the parent's event, and every ancestor's by source.
    poller_json item;
    poller_json outputs;
    uint64_t number;
    // How many rows the poll's earlier pages had, and (for paging only) how many this one has.
    uint64_t total;
    uint64_t count;
    // When the poll started, in RFC 3339.
    const char *now;
} poller_page;

// For tests: a first page with status 200 and this body.
poller_page poller_test_page(const void *body, size_t length);
// The value for a name among headers or links, or NULL.
const char *poller_find(const poller_pair *pairs, const char *name);

typedef struct {
    poller_json *values;
    size_t count;
} poller_items;

void poller_push(poller_items *items, poller_json item);

// Starts as all zeroes: POLLER_ACCEPT, which for poller_until means "not yet".
typedef struct {
    enum { POLLER_ACCEPT, POLLER_RETRY, POLLER_RESET, POLLER_FAIL, POLLER_DONE } kind;
    // The least wait for POLLER_RETRY; for poller_until, the time to the next poll if not 0.
    uint64_t milliseconds;
    // For POLLER_FAIL.
    const char *reason;
} poller_verdict;

// An error to return, made as by printf, with its place in the source.
#define POLLER_ERROR(...) poller_error(__FILE__, __LINE__, __VA_ARGS__)
const char *poller_error(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// The hooks. An answer that is left missing is null.
const char *poller_check_settings(poller_json settings);
const char *poller_check_response(const poller_page *page, poller_verdict *verdict);
const char *poller_until(const poller_page *page, poller_verdict *verdict);
const char *poller_split(const poller_page *page, poller_items *items);
const char *poller_key(poller_json item, const poller_page *page, poller_json *key);
const char *poller_watermark(poller_json item, const poller_page *page, poller_json *watermark);
const char *poller_response_watermark(const poller_page *page, poller_json *token);
// How many rows the API sent, for a poller_split that filters them. Otherwise rows are items.
const char *poller_count_rows(const poller_page *page, uint64_t *count);
const char *poller_next_url(const poller_page *page, const char **url);
const char *poller_next_cursor(const poller_page *page, poller_json *cursor);

#endif
