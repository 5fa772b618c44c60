// Implements the helpers that poller.h declares, both for the module and for its native tests.
//
// JSON is never converted, only cut into poller_json slices, so numbers keep all their digits.
#include "poller.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// skip_value recurses, so it refuses nesting deeper than this.
enum { MAX_DEPTH = 512 };

// A Unicode escape is a backslash, a `u` and four hex digits.
enum { HEX_DIGITS = 4, UNICODE_ESCAPE_LENGTH = 6 };

enum {
    HIGH_SURROGATE = 0xD800,
    LOW_SURROGATE = 0xDC00,
    // Each half of a surrogate pair carries ten bits of the code point.
    SURROGATE_BITS = 10,
    SURROGATE_PAYLOAD = 0x3FF,
    REPLACEMENT_CHARACTER = 0xFFFD,
    FIRST_SUPPLEMENTARY = 0x10000,
};

static const poller_json MISSING = {NULL, 0};

// The letters that may follow a backslash, apart from `u`, and the characters that they stand for.
static const char ESCAPE_LETTERS[] = "\"\\/bfnrt";
static const char ESCAPED_CHARACTERS[] = "\"\\/\b\f\n\r\t";

// Works like realloc, but aborts if there is no memory.
static void *resize(void *memory, size_t size) {
    void *resized = realloc(memory, size);
    if (!resized) abort();
    return resized;
}

// Returns whether the wanted character is at `at`, which may be NULL.
static bool is_at(const char *at, const char *end, char wanted) {
    return at && at < end && *at == wanted;
}

static bool is_space(char character) {
    return character == ' ' || character == '\n' || character == '\r' || character == '\t';
}

// Each skip_ function returns the position after its token, or NULL if the text at `at` is not that
// token. skip_space, skip_string, skip_name and skip_value also pass a NULL on, so a sequence of
// them needs only one check at its end.

static const char *skip_space(const char *at, const char *end) {
    while (at && at < end && is_space(*at)) at++;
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
        if (is_at(at, end, '+') || is_at(at, end, '-')) at++;
        at = skip_digits(at, end);
    }
    return at;
}

// Skips the escape whose backslash is at `at`.
static const char *skip_escape(const char *at, const char *end) {
    if (end - at < 2) return NULL;
    if (memchr(ESCAPE_LETTERS, at[1], sizeof ESCAPE_LETTERS - 1)) return at + 2;
    if (at[1] != 'u' || end - at < UNICODE_ESCAPE_LENGTH) return NULL;
    for (int index = 2; index < UNICODE_ESCAPE_LENGTH; index++) {
        if (!isxdigit((unsigned char)at[index])) return NULL;
    }
    return at + UNICODE_ESCAPE_LENGTH;
}

static const char *skip_string(const char *at, const char *end) {
    if (!is_at(at, end, '"')) return NULL;
    at++;
    while (at < end && (unsigned char)*at >= ' ') {
        if (*at == '"') return at + 1;
        if (*at == '\\') {
            at = skip_escape(at, end);
            if (!at) return NULL;
        } else {
            at++;
        }
    }
    return NULL;
}

static const char *skip_word(const char *at, const char *end, const char *word) {
    size_t length = strlen(word);
    if ((size_t)(end - at) < length) return NULL;
    return memcmp(at, word, length) == 0 ? at + length : NULL;
}

// Skips a member's name, its colon and the space after it.
static const char *skip_name(const char *at, const char *end) {
    at = skip_string(at, end);
    at = skip_space(at, end);
    return is_at(at, end, ':') ? skip_space(at + 1, end) : NULL;
}

static const char *skip_value(const char *at, const char *end, int depth);

// Skips the array or object that opens at `at`.
static const char *skip_container(const char *at, const char *end, int depth) {
    bool is_object = *at == '{';
    char closing = is_object ? '}' : ']';
    at = skip_space(at + 1, end);
    if (is_at(at, end, closing)) return at + 1;
    for (;;) {
        if (is_object) at = skip_name(at, end);
        at = skip_value(at, end, depth + 1);
        at = skip_space(at, end);
        if (is_at(at, end, closing)) return at + 1;
        if (!is_at(at, end, ',')) return NULL;
        at = skip_space(at + 1, end);
    }
}

static const char *skip_value(const char *at, const char *end, int depth) {
    if (!at || at == end || depth > MAX_DEPTH) return NULL;
    if (*at == '"') return skip_string(at, end);
    if (*at == 't') return skip_word(at, end, "true");
    if (*at == 'f') return skip_word(at, end, "false");
    if (*at == 'n') return skip_word(at, end, "null");
    if (*at == '[' || *at == '{') return skip_container(at, end, depth);
    return skip_number(at, end);
}

// Returns the value that starts at `at`. It is missing if `at` is NULL or the value is not valid.
static poller_json value_at(const char *at, const char *end) {
    const char *after = skip_value(at, end, 0);
    if (!after) return MISSING;
    return (poller_json){at, (size_t)(after - at)};
}

// Returns the start of what follows `previous` in its array or object, or NULL if it is the last.
static const char *after_comma(poller_json previous, const char *end) {
    const char *at = skip_space(previous.text + previous.length, end);
    return is_at(at, end, ',') ? skip_space(at + 1, end) : NULL;
}

poller_json poller_parse(const char *text, size_t length) {
    if (!text) return MISSING;
    const char *end = text + length;
    poller_json value = value_at(skip_space(text, end), end);
    if (!value.text) return MISSING;
    const char *rest = skip_space(value.text + value.length, end);
    return rest == end ? value : MISSING;
}

// Returns whether a JSON string has this content. It allocates only if the string has an escape.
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
    const char *at = skip_space(object.text + 1, end);
    while (is_at(at, end, '"')) {
        poller_json member_name = value_at(at, end);
        poller_json value = value_at(skip_name(at, end), end);
        if (!member_name.text || !value.text) break;
        if (has_content(member_name, name)) return value;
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
    const char *at = element->text ? after_comma(*element, end) : skip_space(array.text + 1, end);
    *element = value_at(at, end);
    return element->text != NULL;
}

bool poller_is(poller_json value, const char *text) {
    if (!value.text || value.length != strlen(text)) return false;
    return memcmp(value.text, text, value.length) == 0;
}

static bool is_unicode_escape(const char *at) {
    return at[0] == '\\' && at[1] == 'u';
}

// Returns the UTF-16 code unit of the Unicode escape whose backslash is at `at`.
static uint32_t read_code_unit(const char *at) {
    char digits[HEX_DIGITS + 1] = {0};
    memcpy(digits, at + 2, HEX_DIGITS);
    return (uint32_t)strtoul(digits, NULL, 16);
}

// Returns whether the code unit is that half of a surrogate pair: HIGH_SURROGATE or LOW_SURROGATE.
static bool is_surrogate(uint32_t unit, uint32_t half) {
    return (unit & ~(uint32_t)SURROGATE_PAYLOAD) == half;
}

// Decodes the Unicode escape at `at`, or the two of a surrogate pair, into `code_point`. Returns
// the position after them.
static const char *read_code_point(const char *at, uint32_t *code_point) {
    uint32_t first = read_code_unit(at);
    at += UNICODE_ESCAPE_LENGTH;
    if (is_surrogate(first, HIGH_SURROGATE) && is_unicode_escape(at)) {
        uint32_t second = read_code_unit(at);
        if (is_surrogate(second, LOW_SURROGATE)) {
            uint32_t high_bits = (first & SURROGATE_PAYLOAD) << SURROGATE_BITS;
            *code_point = FIRST_SUPPLEMENTARY + high_bits + (second & SURROGATE_PAYLOAD);
            return at + UNICODE_ESCAPE_LENGTH;
        }
    }
    // A C string can hold neither a NUL nor half a surrogate pair.
    bool is_half = is_surrogate(first, HIGH_SURROGATE) || is_surrogate(first, LOW_SURROGATE);
    *code_point = first == 0 || is_half ? REPLACEMENT_CHARACTER : first;
    return at;
}

// Writes the code point in UTF-8, and returns the position after it.
static char *write_utf8(char *out, uint32_t code_point) {
    // The first byte says how many continuation bytes follow. Each of those holds six bits.
    static const uint32_t FIRST_BYTE_PREFIXES[] = {0, 0xC0, 0xE0, 0xF0};
    int continuations = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    int shift = 6 * continuations;
    *out++ = (char)(FIRST_BYTE_PREFIXES[continuations] | (code_point >> shift));
    while (shift > 0) {
        shift -= 6;
        *out++ = (char)(0x80 | ((code_point >> shift) & 0x3F));
    }
    return out;
}

const char *poller_string(poller_json value) {
    if (!value.text || *value.text != '"') return NULL;
    // No escape is shorter than what it stands for, and the quotes leave room for the NUL.
    char *content = resize(NULL, value.length);
    char *out = content;
    const char *at = value.text + 1;
    while (*at != '"') {
        if (*at != '\\') {
            *out++ = *at++;
        } else if (is_unicode_escape(at)) {
            uint32_t code_point;
            at = read_code_point(at, &code_point);
            out = write_utf8(out, code_point);
        } else {
            ptrdiff_t index = strchr(ESCAPE_LETTERS, at[1]) - ESCAPE_LETTERS;
            *out++ = ESCAPED_CHARACTERS[index];
            at += 2;
        }
    }
    *out = '\0';
    return content;
}

poller_json poller_quote(const char *content) {
    if (!content) return (poller_json){"null", 4};
    // At worst, every byte becomes a Unicode escape.
    char *text = resize(NULL, strlen(content) * UNICODE_ESCAPE_LENGTH + sizeof "\"\"");
    char *out = text;
    *out++ = '"';
    for (const char *at = content; *at; at++) {
        if ((unsigned char)*at < ' ') {
            out += snprintf(out, UNICODE_ESCAPE_LENGTH + 1, "\\u%04x", *at);
            continue;
        }
        if (*at == '"' || *at == '\\') *out++ = '\\';
        *out++ = *at;
    }
    *out++ = '"';
    *out = '\0';
    return (poller_json){text, (size_t)(out - text)};
}

// Returns a new string, made as by vprintf.
static char *format_string(const char *format, va_list values) {
    va_list values_to_measure;
    va_copy(values_to_measure, values);
    size_t size = (size_t)vsnprintf(NULL, 0, format, values_to_measure) + 1;
    va_end(values_to_measure);
    char *text = resize(NULL, size);
    vsnprintf(text, size, format, values);
    return text;
}

poller_json poller_format(const char *format, ...) {
    va_list values;
    va_start(values, format);
    char *text = format_string(format, values);
    va_end(values);
    poller_json value = poller_parse(text, strlen(text));
    if (!value.text) {
        // A missing value would count as null, which silently ends the paging.
        fprintf(stderr, "poller_format made this, which is not JSON: %s\n", text);
        abort();
    }
    return value;
}

const char *poller_error(const char *file, int line, const char *format, ...) {
    va_list values;
    va_start(values, format);
    char *message = format_string(format, values);
    va_end(values);
    size_t length = strlen(message);
    size_t location_size = strlen(file) + sizeof " (:-2147483648)";
    message = resize(message, length + location_size);
    snprintf(message + length, location_size, " (%s:%d)", file, line);
    return message;
}

poller_page poller_test_page(const void *body, size_t length) {
    static const poller_pair NO_PAIRS[] = {{NULL, NULL}};
    return (poller_page){
        .body = body,
        .body_length = length,
        .json = poller_parse(body, length),
        .status = 200,
        .success = true,
        .url = "https://api.example/",
        .headers = NO_PAIRS,
        .links = NO_PAIRS,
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
    // The list stores no capacity. Instead it doubles whenever the count is 0 or a power of two.
    bool must_grow = (items->count & (items->count - 1)) == 0;
    if (must_grow) {
        size_t capacity = items->count * 2 + 1;
        items->values = resize(items->values, capacity * sizeof item);
    }
    items->values[items->count] = item;
    items->count++;
}
