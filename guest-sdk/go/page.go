package poller

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
)

// A Page is one response, and its position in the poll. In tests, make one with [NewPage].
type Page struct {
	// Status is the HTTP status, and Success says whether the source accepts it. Only CheckResponse
	// sees a page that is no success.
	Status  int
	Success bool
	// URL is the URL that answered, after redirects.
	URL string
	// Headers has the headers by their names in lower case, and Links has the URLs of the Link header
	// by rel.
	Headers, Links map[string]string
	// Format is the body's format, from the source's `format` or else from the Content-Type.
	Format string
	// Settings is the source's `settings` table.
	Settings JSON
	// Watermark is the stored watermark, and Cursor is the cursor that led to this page. Each is nil
	// if there is none.
	Watermark, Cursor JSON
	// In a chain, Item is the data of the parent's event, and Outputs has the data of every ancestor's
	// event by source name.
	Item, Outputs JSON
	// Window has the `start` and `end` that the request asked for, if the source has `window`.
	Window JSON
	// Number is the page's number, from 1.
	Number int
	// Total is the number of rows on the poll's earlier pages. Count is the number on this page, which
	// only NextURL and NextCursor see.
	Total, Count int
	// Now is the time when the poll started, in RFC 3339.
	Now string
	// Bytes returns the body's bytes, decompressed.
	Bytes func() []byte
	// Text returns the body decoded from its charset, as UTF-8.
	Text func() ([]byte, error)

	body    JSON
	members map[string]JSON
}

// NewPage returns a first page with the status 200 and this body.
func NewPage(body []byte) *Page {
	return &Page{
		Status:   200,
		Success:  true,
		URL:      "https://api.example/",
		Format:   "json",
		Settings: JSON("{}"),
		Number:   1,
		Now:      "2026-01-01T00:00:00Z",
		Bytes:    func() []byte { return body },
		Text:     func() ([]byte, error) { return body, nil },
	}
}

// Get decodes the part of the body that the names lead to, or with no names the whole body. If that
// part is absent or null, the target stays as it is.
func (page *Page) Get(target any, path ...string) error {
	value, err := page.find(path)
	if err != nil || value == nil {
		return err
	}
	return Decode(value, target)
}

// List returns the elements of the list that the names lead to. A missing list is an error, so that
// an unexpected body is never taken for one without items.
func (page *Page) List(path ...string) ([]JSON, error) {
	value, err := page.find(path)
	if err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(value, []byte("[")) {
		return nil, fmt.Errorf("the body has no list at .%s", strings.Join(path, "."))
	}
	return split(value), nil
}

// find returns the part of the body that the names lead to, or nil if that is absent.
func (page *Page) find(path []string) (JSON, error) {
	// Several hooks read the body, so it is checked, and its members are found, only once.
	if page.body == nil {
		text, err := page.Text()
		if err != nil {
			return nil, err
		}
		if !json.Valid(text) {
			return nil, fmt.Errorf("cannot decode the JSON: %w", json.Unmarshal(text, new(JSON)))
		}
		page.body = bytes.TrimSpace(text)
	}
	value := page.body
	for depth, name := range path {
		if value == nil || string(value) == "null" {
			return nil, nil
		}
		if value[0] != '{' {
			return nil, fmt.Errorf("the body has no object at .%s", strings.Join(path[:depth], "."))
		}
		if depth > 0 {
			value = members(value)[name]
			continue
		}
		if page.members == nil {
			page.members = members(value)
		}
		value = page.members[name]
	}
	return value, nil
}

// Decode is [json.Unmarshal], except that a number in a value of the type any keeps its digits.
func Decode(value JSON, target any) error {
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	if err := decoder.Decode(target); err != nil {
		return fmt.Errorf("cannot decode the JSON: %w", err)
	}
	if len(bytes.TrimSpace(value[decoder.InputOffset():])) > 0 {
		return fmt.Errorf("cannot decode the JSON: more follows at byte %d", decoder.InputOffset())
	}
	return nil
}
