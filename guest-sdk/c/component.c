// Implements the WIT interfaces with the hooks of poller.h. Only `poller build` compiles this file.
//
// The generated bindings in logic.h declare the exports_ functions. Each calls the author's hook
// with the poller_page. It then either writes the result to `out` and returns true, or writes the
// hook's error to `error` and returns false.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "logic.h"
#include "poller.h"

// A module defines only some hooks, and `poller build` exports just those.
#pragma weak poller_check_settings
#pragma weak poller_list_path
#pragma weak poller_check_response
#pragma weak poller_until
#pragma weak poller_split
#pragma weak poller_key
#pragma weak poller_watermark
#pragma weak poller_compare
#pragma weak poller_deleted_when
#pragma weak poller_response_watermark
#pragma weak poller_count_rows
#pragma weak poller_next_url
#pragma weak poller_next_cursor

// A string of the bindings has a length, and no NUL at its end.
typedef logic_string_t string;

// Returns zeroed memory for `count` elements and one more, which terminates a string or a list.
static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) abort();
    return memory;
}

// Returns a copy of the bytes, with a NUL after them.
static char *duplicate(const void *bytes, size_t length) {
    char *copy = allocate(length, 1);
    memcpy(copy, bytes, length);
    return copy;
}

static const char *to_c_string(string text) {
    return duplicate(text.ptr, text.len);
}

static poller_json to_json(string text) {
    return poller_parse((const char *)text.ptr, text.len);
}

// The bindings free the strings that they are given, so each from_ function makes a copy.

static string from_bytes(const char *text, size_t length) {
    return (string){(uint8_t *)duplicate(text, length), length};
}

static string from_c_string(const char *text) {
    return text ? from_bytes(text, strlen(text)) : from_bytes("", 0);
}

static string from_json(poller_json value) {
    return value.text ? from_bytes(value.text, value.length) : from_c_string("null");
}

// Returns the list as pairs of C strings, ending with a NULL name.
static const poller_pair *to_pairs(logic_list_tuple2_string_string_t list) {
    poller_pair *pairs = allocate(list.len, sizeof *pairs);
    for (size_t index = 0; index < list.len; index++) {
        pairs[index].name = to_c_string(list.ptr[index].f0);
        pairs[index].value = to_c_string(list.ptr[index].f1);
    }
    return pairs;
}

static poller_json fetch_settings(void) {
    string text;
    poller_logic_page_settings(&text);
    return to_json(text);
}

// Returns the page that this instance is for. The first call fetches it from the host.
static poller_page *current_page(void) {
    static poller_page page;
    if (page.url) return &page;

    poller_logic_page_response_head_t response;
    poller_logic_page_response(&response);
    poller_logic_page_poll_position_t position;
    poller_logic_page_position(&position);
    logic_list_u8_t body;
    poller_logic_page_body(&body);
    page = (poller_page){
        .body = body.ptr,
        .body_length = body.len,
        .status = response.status,
        .success = response.success,
        .url = to_c_string(response.url),
        .headers = to_pairs(response.headers),
        .links = to_pairs(response.links),
        .settings = fetch_settings(),
        .number = position.number,
        .total = position.total,
        .now = to_c_string(position.now),
    };

    string text;
    string decoding_error;
    if (poller_logic_page_text(&text, &decoding_error)) page.json = to_json(text);
    if (position.watermark.is_some) page.watermark = to_json(position.watermark.val);
    if (position.cursor.is_some) page.cursor = to_json(position.cursor.val);
    if (position.item.is_some) page.item = to_json(position.item.val);
    if (position.outputs.is_some) page.outputs = to_json(position.outputs.val);
    string window;
    if (poller_logic_page_window(&window)) page.window = to_json(window);
    return &page;
}

// Flushes what a hook has printed, and returns whether it succeeded. If not, it sets `error`.
static bool finish_hook(const char *hook_error, string *error) {
    fflush(stdout);
    if (hook_error) *error = from_c_string(hook_error);
    return !hook_error;
}

bool exports_poller_logic_settings_check_check_settings(string *error) {
    return finish_hook(poller_check_settings(fetch_settings()), error);
}

bool exports_poller_logic_record_list_list_path(string *format, string *out, string *error) {
    poller_json path = {0};
    const char *hook_error = poller_list_path(fetch_settings(), to_c_string(*format), &path);
    if (!finish_hook(hook_error, error)) return false;
    *out = from_json(path);
    return true;
}

bool exports_poller_logic_response_check_check_response(
    exports_poller_logic_response_check_verdict_t *out, string *error) {
    poller_verdict verdict = {0};
    if (!finish_hook(poller_check_response(current_page(), &verdict), error)) return false;
    out->tag = EXPORTS_POLLER_LOGIC_RESPONSE_CHECK_VERDICT_ACCEPT;
    if (verdict.kind == POLLER_RETRY) {
        out->tag = EXPORTS_POLLER_LOGIC_RESPONSE_CHECK_VERDICT_RETRY;
        out->val.retry = verdict.milliseconds;
    } else if (verdict.kind == POLLER_RESET) {
        out->tag = EXPORTS_POLLER_LOGIC_RESPONSE_CHECK_VERDICT_RESET;
    } else if (verdict.kind == POLLER_FAIL) {
        out->tag = EXPORTS_POLLER_LOGIC_RESPONSE_CHECK_VERDICT_FAIL;
        out->val.fail = from_c_string(verdict.reason);
    }
    return true;
}

bool exports_poller_logic_terminal_condition_check_progress(
    exports_poller_logic_terminal_condition_progress_t *out, string *error) {
    poller_verdict verdict = {0};
    if (!finish_hook(poller_until(current_page(), &verdict), error)) return false;
    if (verdict.kind == POLLER_DONE) {
        out->tag = EXPORTS_POLLER_LOGIC_TERMINAL_CONDITION_PROGRESS_DONE;
    } else if (verdict.kind == POLLER_FAIL) {
        out->tag = EXPORTS_POLLER_LOGIC_TERMINAL_CONDITION_PROGRESS_FAILED;
        out->val.failed = from_c_string(verdict.reason);
    } else {
        out->tag = EXPORTS_POLLER_LOGIC_TERMINAL_CONDITION_PROGRESS_PENDING;
        out->val.pending.is_some = verdict.milliseconds > 0;
        out->val.pending.val = verdict.milliseconds;
    }
    return true;
}

// Returns a copy of valid JSON without the white space between its tokens, which is how the host
// hands an item to a hook.
static poller_json compact(poller_json value) {
    char *copy = allocate(value.length, 1);
    size_t length = 0;
    bool is_in_string = false;
    for (size_t index = 0; index < value.length; index++) {
        char character = value.text[index];
        if (!is_in_string && (unsigned char)character <= ' ') continue;
        copy[length++] = character;
        if (character == '"') is_in_string = !is_in_string;
        if (character == '\\' && index + 1 < value.length) copy[length++] = value.text[++index];
    }
    return (poller_json){copy, length};
}

// The items that this instance's `split` has returned.
static poller_items own_items;

bool exports_poller_logic_split_split(exports_poller_logic_split_list_json_t *out, string *error) {
    poller_items items = {0};
    if (!finish_hook(poller_split(current_page(), &items), error)) return false;
    out->ptr = allocate(items.count, sizeof *out->ptr);
    out->len = items.count;
    for (size_t index = 0; index < items.count; index++) {
        out->ptr[index] = from_json(items.values[index]);
        poller_push(&own_items, compact(items.values[index]));
    }
    return true;
}

// Calls the hook on `count` items, and fills `out` with its result or error for each. `item` is an
// expression for the item at `index`. This is a macro because the bindings give each interface list
// types of its own, all of one shape.
#define MAP_ITEMS(hook, count, item, out)                                               \
    do {                                                                                \
        (out)->ptr = allocate(count, sizeof *(out)->ptr);                               \
        (out)->len = count;                                                             \
        for (size_t index = 0; index < (out)->len; index++) {                           \
            poller_json result = {0};                                                   \
            const char *item_error = hook(item, current_page(), &result);               \
            (out)->ptr[index].is_err = item_error != NULL;                              \
            if (item_error) {                                                           \
                (out)->ptr[index].val.err = from_c_string(item_error);                  \
            } else {                                                                    \
                (out)->ptr[index].val.ok = from_json(result);                           \
            }                                                                           \
        }                                                                               \
    } while (0)

bool exports_poller_logic_idempotency_key_keys(
    exports_poller_logic_idempotency_key_list_json_t *items,
    exports_poller_logic_idempotency_key_list_result_json_string_t *out, string *error) {
    MAP_ITEMS(poller_key, items->len, to_json(items->ptr[index]), out);
    return finish_hook(NULL, error);
}

bool exports_poller_logic_watermark_watermarks(
    exports_poller_logic_watermark_list_json_t *items,
    exports_poller_logic_watermark_list_result_json_string_t *out, string *error) {
    MAP_ITEMS(poller_watermark, items->len, to_json(items->ptr[index]), out);
    return finish_hook(NULL, error);
}

bool exports_poller_logic_comparison_compared_parts(
    exports_poller_logic_comparison_list_json_t *items,
    exports_poller_logic_comparison_list_result_json_string_t *out, string *error) {
    MAP_ITEMS(poller_compare, items->len, to_json(items->ptr[index]), out);
    return finish_hook(NULL, error);
}

// Calls poller_deleted_when, and gives its answer as JSON.
static const char *check_deletion(poller_json item, const poller_page *page, poller_json *answer) {
    bool is_deleted = false;
    const char *hook_error = poller_deleted_when(item, page, &is_deleted);
    const char *text = is_deleted ? "true" : "false";
    *answer = (poller_json){text, strlen(text)};
    return hook_error;
}

bool exports_poller_logic_deletion_check_deletions(
    exports_poller_logic_deletion_check_list_json_t *items,
    exports_poller_logic_deletion_check_list_result_json_string_t *out, string *error) {
    MAP_ITEMS(check_deletion, items->len, to_json(items->ptr[index]), out);
    return finish_hook(NULL, error);
}

bool exports_poller_logic_own_items_keys(
    exports_poller_logic_own_items_list_result_json_string_t *out, string *error) {
    MAP_ITEMS(poller_key, own_items.count, own_items.values[index], out);
    return finish_hook(NULL, error);
}

bool exports_poller_logic_own_items_watermarks(
    exports_poller_logic_own_items_list_result_json_string_t *out, string *error) {
    MAP_ITEMS(poller_watermark, own_items.count, own_items.values[index], out);
    return finish_hook(NULL, error);
}

bool exports_poller_logic_response_watermark_response_watermark(string *out, string *error) {
    poller_json token = {0};
    if (!finish_hook(poller_response_watermark(current_page(), &token), error)) return false;
    *out = from_json(token);
    return true;
}

bool exports_poller_logic_row_count_count_rows(logic_list_u64_t *out, string *error) {
    uint64_t *count = allocate(1, sizeof *count);
    *out = (logic_list_u64_t){count, 1};
    return finish_hook(poller_count_rows(current_page(), count), error);
}

bool exports_poller_logic_paging_next_page(
    uint64_t count, exports_poller_logic_paging_next_t *out, string *error) {
    current_page()->count = count;
    if (poller_next_cursor) {
        poller_json cursor = {0};
        if (!finish_hook(poller_next_cursor(current_page(), &cursor), error)) return false;
        out->tag = EXPORTS_POLLER_LOGIC_PAGING_NEXT_CURSOR;
        out->val.cursor = from_json(cursor);
        return true;
    }
    const char *url = NULL;
    if (!finish_hook(poller_next_url(current_page(), &url), error)) return false;
    out->tag = EXPORTS_POLLER_LOGIC_PAGING_NEXT_URL;
    out->val.url = from_c_string(url);
    return true;
}
