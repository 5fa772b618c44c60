// Package poller is the SDK for modules in Go. A module is a package that exports plain functions.
// Define only those that you need:
//
//	func CheckSettings(settings S) error
//	func ListPath(settings S, format string) []string
//	func CheckResponse(page *poller.Page) (poller.Verdict, error)
//	func Until(page *poller.Page) (poller.Progress, error)
//	func Split(page *poller.Page) ([]R, error)
//	func Key(item T, page *poller.Page) (R, error)
//	func Watermark(item T, page *poller.Page) (R, error)
//	func Compare(item T, page *poller.Page) (R, error)
//	func DeletedWhen(item T, page *poller.Page) (bool, error)
//	func ResponseWatermark(page *poller.Page) (R, error)
//	func CountRows(page *poller.Page) (int, error)
//	func NextURL(page *poller.Page) (string, error)
//	func NextCursor(page *poller.Page) (R, error)
//
// S, T and R are types of your choice. The settings and each item are decoded from JSON, and a
// result is encoded as JSON. An empty string or nil from a paging hook ends the poll.
//
// An error or a panic fails the poll, except that one in a hook that takes an item only makes that
// item a dead letter.
package poller

import (
	"encoding/json"
	"time"
)

// JSON is a value exactly as the API sent it, with all of its members and digits.
type JSON = json.RawMessage

// A Verdict is the answer of CheckResponse. The zero value has no objection.
type Verdict struct {
	// Retry repeats the request under the source's `retry`, after at least the time After.
	Retry bool
	After time.Duration
	// Reset says that the watermark has expired, so that poller goes back to `initial_watermark`.
	Reset bool
	// Fail fails the poll for this reason, unless it is empty.
	Fail string
}

// Progress is the answer of Until. The zero value means that the wait goes on.
type Progress struct {
	// Done ends the wait.
	Done bool
	// After is the time until the next poll. If it is zero, the source's backoff decides.
	After time.Duration
	// Fail fails the wait for this reason, unless it is empty.
	Fail string
}
