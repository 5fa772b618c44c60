// Write a poller module in C: of the hooks at the end of this file, define only those you need.
//
// A hook reads a poller_page, and passes JSON around as poller_json slices. It returns NULL, or an
// error. An error fails the poll, except that one from poller_key or poller_watermark only makes
// that item a dead letter.
//
// An instance lives for one page and then all its memory is released, so nothing needs to be freed.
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

// Returns the value in `text`. It is missing unless all of `text` is one JSON value.
poller_json poller_parse(const char *text, size_t length);

// Returns the member of an object. It is missing if there is none, or `object` is not an object.
poller_json poller_get(poller_json object, const char *name);

// Moves `element` to the array's next element, or to the first if `element` is missing. Returns
// false after the last.
bool poller_next(poller_json array, poller_json *element);

// Returns whether the value is an array.
bool poller_is_array(poller_json value);

// Returns whether the value is written exactly as `text`, such as "true" or "\"ready\"".
bool poller_is(poller_json value, const char *text);

// Returns the content of a string in UTF-8, or NULL for any other value.
const char *poller_string(poller_json value);

// Returns a JSON string with this content, or null for NULL. Unlike a slice of the body, its `text`
// ends in a NUL.
poller_json poller_quote(const char *content);

// Returns JSON made as by printf, and aborts if the result is not JSON. To insert text, pass
// poller_quote(…).text for a %s.
poller_json poller_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

// A header with its value, or a link's rel with its URL.
typedef struct {
    const char *name;
    const char *value;
} poller_pair;

// One response, and its position in the poll.
typedef struct {
    // The body's bytes, decompressed.
    const uint8_t *body;
    size_t body_length;
    // The body, decoded from its charset and parsed. It is missing if the body is not JSON.
    poller_json json;
    // The HTTP status.
    uint16_t status;
    // Whether the source accepts the status. Only poller_check_response sees false.
    bool success;
    // The URL that answered, after redirects.
    const char *url;
    // The headers, with lower-case names. The list ends with a NULL name.
    const poller_pair *headers;
    // The URLs of the Link header, by rel. The list ends with a NULL name.
    const poller_pair *links;
    // The source's `settings` table.
    poller_json settings;
    // The stored watermark. It is missing if there is none yet.
    poller_json watermark;
    // The cursor that led to this page. It is missing on the first page.
    poller_json cursor;
    // The data of the parent's event, if the source is in a chain.
    poller_json item;
    // The data of every ancestor's event by source name, if the source is in a chain.
    poller_json outputs;
    // The page's number, from 1.
    uint64_t number;
    // The number of rows on the poll's earlier pages.
    uint64_t total;
    // The number of rows on this page. Only poller_next_url and poller_next_cursor see it.
    uint64_t count;
    // The time when the poll started, in RFC 3339.
    const char *now;
    // An object with the `start` and `end` that the request asked for, if the source has `window`.
    poller_json window;
} poller_page;

// Returns a first page with status 200 and this body, for tests.
poller_page poller_test_page(const void *body, size_t length);

// Returns the value for a name among a page's headers or links, or NULL if there is none.
const char *poller_find(const poller_pair *pairs, const char *name);

// The list that poller_split fills. All zeroes is the empty list.
typedef struct {
    poller_json *values;
    size_t count;
} poller_items;

// Appends an item to the list.
void poller_push(poller_items *items, poller_json item);

// The decision of poller_check_response or poller_until. It starts as all zeroes: POLLER_ACCEPT,
// which for poller_until means "not yet".
typedef struct {
    enum { POLLER_ACCEPT, POLLER_RETRY, POLLER_RESET, POLLER_FAIL, POLLER_DONE } kind;
    // The least time to wait, for POLLER_RETRY. For poller_until it is the time to the next poll,
    // unless it is 0.
    uint64_t milliseconds;
    // The reason, for POLLER_FAIL.
    const char *reason;
} poller_verdict;

// Makes an error for a hook to return, as by printf, and adds the file and line.
#define POLLER_ERROR(...) poller_error(__FILE__, __LINE__, __VA_ARGS__)
const char *poller_error(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// The hooks follow. Each writes its result through its last parameter, where a poller_json that is
// left missing counts as null. The first two run when the config is loaded, and the others on each
// page, in this order.

// Returns an error to refuse the source's settings.
const char *poller_check_settings(poller_json settings);

// Lets poller read a large body of this format in slices. Sets `path` to the names that lead to the
// body's list, like ["data","items"], or leaves it missing if the hooks need the whole body.
const char *poller_list_path(poller_json settings, const char *format, poller_json *path);

// Decides whether to accept the response, retry the request, reset the watermark or fail the poll.
const char *poller_check_response(const poller_page *page, poller_verdict *verdict);

// Makes the source a wait, which is polled until the verdict is POLLER_DONE or POLLER_FAIL.
const char *poller_until(const poller_page *page, poller_verdict *verdict);

// Splits the body into items.
const char *poller_split(const poller_page *page, poller_items *items);

// Gives the key that identifies an item.
const char *poller_key(poller_json item, const poller_page *page, poller_json *key);

// Gives an item's watermark. poller keeps the greatest.
const char *poller_watermark(poller_json item, const poller_page *page, poller_json *watermark);

// Gives the part of an item that counts as its content. A change in the rest is no change.
const char *poller_compare(poller_json item, const poller_page *page, poller_json *part);

// Says whether an item is the API's tombstone for its key, which makes it a deletion.
const char *poller_deleted_when(poller_json item, const poller_page *page, bool *is_deleted);

// Gives a token that stands for the whole response. poller keeps the poll's last one.
const char *poller_response_watermark(const poller_page *page, poller_json *token);

// Counts the rows that the API sent, if poller_split filters them. Without it, rows are items.
const char *poller_count_rows(const poller_page *page, uint64_t *count);

// Gives the URL of the next page, or leaves it NULL on the last page.
const char *poller_next_url(const poller_page *page, const char **url);

// Gives the cursor of the next page, or leaves it missing on the last page.
const char *poller_next_cursor(const poller_page *page, poller_json *cursor);

#endif
