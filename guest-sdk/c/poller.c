// The helpers of poller.h. JSON is never converted, only cut into slices, so numbers stay whole.
#include "poller.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 512 };

static const poller_json MISSING = {NULL, 0};
static const char ESCAPES[] = "\"\\/bfnrt";

static void *resize(void *memory, size_t size) {
    void *resized = realloc(memory, size);
    if (!resized) abort();
    return resized;
}

static bool is_at(const char *at, const char *end, char wanted) {
    return at && at < end && *at == wanted;
}

// Each skip_ function returns the place after its token, or NULL if the text is not that token.

static const char *skip_space(const char *at, const char *end) {
    while (at && at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
    return at;
}

static const char *skip_digits(const char *at, const char *end) {
    const char *start = at;
    while (at < end && *at >= '0' && *at <= '9') at++;
    return at == start ? NULL : at;
}

static const char *skip_number(const char *at, const char *end) {
    if (is_at(at, end, '-')) at++;
    at = is_at(at, end, '0') ? at + 1 : skip_digits(at, end);
    if (is_at(at, end, '.')) at = skip_digits(at + 1, end);
    if (is_at(at, end, 'e') || is_at(at, end, 'E')) {
        at++;
        at = skip_digits(is_at(at, end, '+') || is_at(at, end, '-') ? at + 1 : at, end);
    }
    return at;
}

static const char *skip_string(const char *at, const char *end) {
    if (!is_at(at, end, '"')) return NULL;
    for (at++; at < end && (unsigned char)*at >= ' '; at++) {
        if (*at == '"') return at + 1;
        if (*at != '\\') continue;
        if (++at == end) return NULL;
        if (*at != 'u' && !memchr(ESCAPES, *at, sizeof ESCAPES - 1)) return NULL;
        for (int digits = *at == 'u' ? 4 : 0; digits > 0; digits--) {
            at++;
            if (at == end || !isxdigit((unsigned char)*at)) return NULL;
        }
    }
    return NULL;
}

static const char *skip_word(const char *at, const char *end, const char *word) {
    size_t length = strlen(word);
    return (size_t)(end - at) >= length && memcmp(at, word, length) == 0 ? at + length : NULL;
}

// A member's name, its colon and the space after it.
static const char *skip_name(const char *at, const char *end) {
    at = skip_space(skip_string(at, end), end);
    return is_at(at, end, ':') ? skip_space(at + 1, end) : NULL;
}

static const char *skip_value(const char *at, const char *end, int depth) {
    if (!at || at == end || depth > MAX_DEPTH) return NULL;
    if (*at == '"') return skip_string(at, end);
    if (*at == 't') return skip_word(at, end, "true");
    if (*at == 'f') return skip_word(at, end, "false");
    if (*at == 'n') return skip_word(at, end, "null");
    if (*at != '[' && *at != '{') return skip_number(at, end);

    char closing = *at == '[' ? ']' : '}';
    at = skip_space(at + 1, end);
    if (is_at(at, end, closing)) return at + 1;
    for (;;) {
        at = skip_space(skip_value(closing == '}' ? skip_name(at, end) : at, end, depth + 1), end);
        if (!is_at(at, end, ',')) return is_at(at, end, closing) ? at + 1 : NULL;
        at = skip_space(at + 1, end);
    }
}

static poller_json value_at(const char *at, const char *end) {
    const char *after = skip_value(at, end, 0);
    return after ? (poller_json){at, (size_t)(after - at)} : MISSING;
}

// The start of what follows `previous` in its array or object.
static const char *after_comma(poller_json previous, const char *end) {
    const char *at = skip_space(previous.text + previous.length, end);
    return is_at(at, end, ',') ? skip_space(at + 1, end) : NULL;
}

poller_json poller_parse(const char *text, size_t length) {
    if (!text) return MISSING;
    const char *end = text + length;
    poller_json value = value_at(skip_space(text, end), end);
    return value.text && skip_space(value.text + value.length, end) == end ? value : MISSING;
}

static bool has_content(poller_json string, const char *content) {
    if (!memchr(string.text, '\\', string.length)) {
        size_t length = strlen(content);
        return length == string.length - 2 && memcmp(string.text + 1, content, length) == 0;
    }
    const char *decoded = poller_string(string);
    bool is_same = decoded && strcmp(decoded, content) == 0;
    free((void *)decoded);
    return is_same;
}

poller_json poller_get(poller_json object, const char *name) {
    if (!object.text || *object.text != '{') return MISSING;
    const char *end = object.text + object.length;
    for (const char *at = skip_space(object.text + 1, end); is_at(at, end, '"');) {
        poller_json found = value_at(at, end), value = value_at(skip_name(at, end), end);
        if (!found.text || !value.text) break;
        if (has_content(found, name)) return value;
        at = after_comma(value, end);
    }
    return MISSING;
}

bool poller_is_array(poller_json value) {
    return value.text && *value.text == '[';
}

bool poller_next(poller_json array, poller_json *element) {
    if (!poller_is_array(array)) return false;
    const char *end = array.text + array.length;
    *element = value_at(element->text ? after_comma(*element, end) : skip_space(array.text + 1, end), end);
    return element->text != NULL;
}

bool poller_is(poller_json value, const char *text) {
    return value.text && value.length == strlen(text) && memcmp(value.text, text, value.length) == 0;
}

static uint32_t read_hex(const char *at) {
    return (uint32_t)strtoul((char[]){at[0], at[1], at[2], at[3], 0}, NULL, 16);
}

static char *write_utf8(char *out, uint32_t point) {
    int following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *out++ = (char)((uint32_t[]){0, 0xC0, 0xE0, 0xF0}[following] | point >> (6 * following));
    while (following-- > 0) *out++ = (char)(0x80 | (point >> (6 * following) & 0x3F));
    return out;
}

const char *poller_string(poller_json value) {
    if (!value.text || *value.text != '"') return NULL;
    char *content = resize(NULL, value.length), *out = content;
    for (const char *at = value.text + 1; *at != '"'; at++) {
        if (*at != '\\') {
            *out++ = *at;
        } else if (*++at != 'u') {
            *out++ = "\"\\/\b\f\n\r\t"[strchr(ESCAPES, *at) - ESCAPES];
        } else {
            uint32_t point = read_hex(at + 1);
            at += 4;
            bool is_high = (point & 0xFC00) == 0xD800;
            if (is_high && at[1] == '\\' && at[2] == 'u' && (read_hex(at + 3) & 0xFC00) == 0xDC00) {
                point = 0x10000 + ((point & 0x3FF) << 10) + (read_hex(at + 3) & 0x3FF);
                at += 6;
            }
            // A C string can hold neither a NUL nor half a surrogate pair.
            out = write_utf8(out, point == 0 || (point >= 0xD800 && point < 0xE000) ? 0xFFFD : point);
        }
    }
    *out = 0;
    return content;
}

poller_json poller_quote(const char *content) {
    if (!content) return (poller_json){"null", 4};
    char *text = resize(NULL, strlen(content) * 6 + 3), *out = text;
    *out++ = '"';
    for (; *content; content++) {
        if ((unsigned char)*content < ' ') {
            out += snprintf(out, 7, "\\u%04x", *content);
            continue;
        }
        if (*content == '"' || *content == '\\') *out++ = '\\';
        *out++ = *content;
    }
    *out++ = '"';
    *out = 0;
    return (poller_json){text, (size_t)(out - text)};
}

static char *print(const char *format, va_list values) {
    va_list again;
    va_copy(again, values);
    size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = resize(NULL, size);
    vsnprintf(text, size, format, values);
    return text;
}

poller_json poller_format(const char *format, ...) {
    va_list values;
    va_start(values, format);
    char *text = print(format, values);
    va_end(values);
    poller_json value = poller_parse(text, strlen(text));
    if (!value.text) {
        // As a missing value it would be null, which ends the paging without a word.
        fprintf(stderr, "poller_format made this, which is not JSON: %s\n", text);
        abort();
    }
    return value;
}

const char *poller_error(const char *file, int line, const char *format, ...) {
    va_list values;
    va_start(values, format);
    char *message = print(format, values);
    va_end(values);
    size_t length = strlen(message), room = strlen(file) + 20;
    message = resize(message, length + room);
    snprintf(message + length, room, " (%s:%d)", file, line);
    return message;
}

poller_page poller_test_page(const void *body, size_t length) {
    static const poller_pair none[] = {{NULL, NULL}};
    return (poller_page){
        .body = body,
        .body_length = length,
        .json = poller_parse(body, length),
        .status = 200,
        .success = true,
        .url = "https://api.example/",
        .headers = none,
        .links = none,
        .settings = {"{}", 2},
        .number = 1,
        .now = "2026-01-01T00:00:00Z",
    };
}

const char *poller_find(const poller_pair *pairs, const char *name) {
    while (pairs->name && strcmp(pairs->name, name) != 0) pairs++;
    return pairs->value;
}

void poller_push(poller_items *items, poller_json item) {
    // The room doubles whenever the count is a power of two.
    if ((items->count & (items->count - 1)) == 0) {
        items->values = resize(items->values, (items->count * 2 + 1) * sizeof item);
    }
    items->values[items->count++] = item;
}
