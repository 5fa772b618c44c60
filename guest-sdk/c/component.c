// Joins the hooks of poller.h to the generated bindings. Only `poller build` compiles this.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "logic.h"
#include "poller.h"

// A module defines only some hooks, and `poller build` exports just those.
#pragma weak poller_check_settings
#pragma weak poller_check_response
#pragma weak poller_until
#pragma weak poller_split
#pragma weak poller_key
#pragma weak poller_watermark
#pragma weak poller_response_watermark
#pragma weak poller_count_rows
#pragma weak poller_next_url
#pragma weak poller_next_cursor

typedef logic_string_t string;

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) abort();
    return memory;
}

static const char *to_c(string text) {
    return memcpy(allocate(text.len, 1), text.ptr, text.len);
}

static poller_json to_json(string text) {
    return poller_parse((const char *)text.ptr, text.len);
}

// The bindings free what they are given, so each gets a copy.
static string copy(const char *text, size_t length) {
    return (string){memcpy(allocate(length, 1), text, length), length};
}

static string from_c(const char *text) {
    return text ? copy(text, strlen(text)) : copy("", 0);
}

static string from_json(poller_json value) {
    return value.text ? copy(value.text, value.length) : from_c("null");
}

static const poller_pair *to_pairs(logic_list_tuple2_string_string_t list) {
    poller_pair *pairs = allocate(list.len, sizeof *pairs);
    for (size_t index = 0; index < list.len; index++) {
        pairs[index] = (poller_pair){to_c(list.ptr[index].f0), to_c(list.ptr[index].f1)};
    }
    return pairs;
}

static poller_json settings(void) {
    string text;
    poller_logic_page_settings(&text);
    return to_json(text);
}

static poller_page *page(void) {
    static poller_page fetched;
    if (fetched.url) return &fetched;
    poller_logic_page_response_head_t response;
    poller_logic_page_poll_position_t position;
    logic_list_u8_t body;
    string text, why_not_text;
    poller_logic_page_response(&response);
    poller_logic_page_position(&position);
    poller_logic_page_body(&body);
    fetched = (poller_page){
        .body = body.ptr,
        .body_length = body.len,
        .status = response.status,
        .success = response.success,
        .url = to_c(response.url),
        .headers = to_pairs(response.headers),
        .links = to_pairs(response.links),
        .settings = settings(),
        .number = position.number,
        .total = position.total,
        .now = to_c(position.now),
    };
    if (poller_logic_page_text(&text, &why_not_text)) fetched.json = to_json(text);
    if (position.watermark.is_some) fetched.watermark = to_json(position.watermark.val);
    if (position.cursor.is_some) fetched.cursor = to_json(position.cursor.val);
    if (position.item.is_some) fetched.item = to_json(position.item.val);
    if (position.outputs.is_some) fetched.outputs = to_json(position.outputs.val);
    return &fetched;
}

static bool succeeded(const char *error, string *out) {
    fflush(stdout);
    if (error) *out = from_c(error);
    return !error;
}

bool exports_poller_logic_settings_check_check_settings(string *error) {
    return succeeded(poller_check_settings(settings()), error);
}

bool exports_poller_logic_response_check_check_response(
    exports_poller_logic_response_check_verdict_t *out, string *error) {
    poller_verdict verdict = {0};
    if (!succeeded(poller_check_response(page(), &verdict), error)) return false;
    out->tag = EXPORTS_POLLER_LOGIC_RESPONSE_CHECK_VERDICT_ACCEPT;
    if (verdict.kind == POLLER_RETRY) {
        out->tag = EXPORTS_POLLER_LOGIC_RESPONSE_CHECK_VERDICT_RETRY;
        out->val.retry = verdict.milliseconds;
    } else if (verdict.kind == POLLER_RESET) {
        out->tag = EXPORTS_POLLER_LOGIC_RESPONSE_CHECK_VERDICT_RESET;
    } else if (verdict.kind == POLLER_FAIL) {
        out->tag = EXPORTS_POLLER_LOGIC_RESPONSE_CHECK_VERDICT_FAIL;
        out->val.fail = from_c(verdict.reason);
    }
    return true;
}

bool exports_poller_logic_terminal_condition_check_progress(
    exports_poller_logic_terminal_condition_progress_t *out, string *error) {
    poller_verdict verdict = {0};
    if (!succeeded(poller_until(page(), &verdict), error)) return false;
    if (verdict.kind == POLLER_DONE) {
        out->tag = EXPORTS_POLLER_LOGIC_TERMINAL_CONDITION_PROGRESS_DONE;
    } else if (verdict.kind == POLLER_FAIL) {
        out->tag = EXPORTS_POLLER_LOGIC_TERMINAL_CONDITION_PROGRESS_FAILED;
        out->val.failed = from_c(verdict.reason);
    } else {
        out->tag = EXPORTS_POLLER_LOGIC_TERMINAL_CONDITION_PROGRESS_PENDING;
        out->val.pending = (logic_option_u64_t){verdict.milliseconds > 0, verdict.milliseconds};
    }
    return true;
}

bool exports_poller_logic_split_split(exports_poller_logic_split_list_json_t *out, string *error) {
    poller_items items = {0};
    if (!succeeded(poller_split(page(), &items), error)) return false;
    out->ptr = allocate(items.count, sizeof *out->ptr);
    out->len = items.count;
    for (size_t index = 0; index < items.count; index++) out->ptr[index] = from_json(items.values[index]);
    return true;
}

// The bindings give each interface list types of its own, all of one shape.
#define ASK_OF_EACH(hook, items, out)                                                       \
    do {                                                                                    \
        (out)->ptr = allocate((items)->len, sizeof *(out)->ptr);                            \
        (out)->len = (items)->len;                                                          \
        for (size_t index = 0; index < (items)->len; index++) {                             \
            poller_json answer = {0};                                                       \
            const char *why = hook(to_json((items)->ptr[index]), page(), &answer);          \
            (out)->ptr[index].is_err = why != NULL;                                         \
            (out)->ptr[index].val.ok = why ? from_c(why) : from_json(answer);               \
        }                                                                                   \
    } while (0)

bool exports_poller_logic_idempotency_key_keys(
    exports_poller_logic_idempotency_key_list_json_t *items,
    exports_poller_logic_idempotency_key_list_result_json_string_t *out, string *error) {
    ASK_OF_EACH(poller_key, items, out);
    return succeeded(NULL, error);
}

bool exports_poller_logic_watermark_watermarks(
    exports_poller_logic_watermark_list_json_t *items,
    exports_poller_logic_watermark_list_result_json_string_t *out, string *error) {
    ASK_OF_EACH(poller_watermark, items, out);
    return succeeded(NULL, error);
}

bool exports_poller_logic_response_watermark_response_watermark(string *out, string *error) {
    poller_json token = {0};
    if (!succeeded(poller_response_watermark(page(), &token), error)) return false;
    *out = from_json(token);
    return true;
}

bool exports_poller_logic_row_count_count_rows(logic_list_u64_t *out, string *error) {
    uint64_t *count = allocate(1, sizeof *count);
    *out = (logic_list_u64_t){count, 1};
    return succeeded(poller_count_rows(page(), count), error);
}

bool exports_poller_logic_paging_next_page(
    uint64_t count, exports_poller_logic_paging_next_t *out, string *error) {
    page()->count = count;
    if (poller_next_cursor) {
        poller_json cursor = {0};
        if (!succeeded(poller_next_cursor(page(), &cursor), error)) return false;
        out->tag = EXPORTS_POLLER_LOGIC_PAGING_NEXT_CURSOR;
        out->val.cursor = from_json(cursor);
        return true;
    }
    const char *url = NULL;
    if (!succeeded(poller_next_url(page(), &url), error)) return false;
    out->tag = EXPORTS_POLLER_LOGIC_PAGING_NEXT_URL;
    out->val.url = from_c(url);
    return true;
}
