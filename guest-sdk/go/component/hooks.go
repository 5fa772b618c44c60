//go:build wasip1

// Package component implements the WIT interfaces with a module's hooks. `poller build` writes a
// main package that hands each hook to the function of the same name in this file.
package component

import (
	"bytes"
	"encoding/json"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"poller"
)

// A pageHook is a hook on a page whose result has been encoded as JSON.
type pageHook func() (poller.JSON, error)

// An itemHook is the same for one item.
type itemHook func(item *item) (poller.JSON, error)

// An item remembers how it was last decoded, since Key and Watermark mostly take the same type.
type item struct {
	text    poller.JSON
	decoded any
}

// The module's hooks, with their types erased.
var (
	checkSettings                        func() error
	listPath                             func(format string) (poller.JSON, error)
	checkResponse                        func(*poller.Page) (poller.Verdict, error)
	until                                func(*poller.Page) (poller.Progress, error)
	split                                func() ([]item, error)
	key, watermark, compare, deletedWhen itemHook
	responseWatermark, nextCursor        pageHook
	countRows                            func(*poller.Page) (int, error)
	nextURL                              func(*poller.Page) (string, error)
)

// Package is the import path of the module's own package.
var Package string

// An instance lives for one page, so it collects its garbage less often than a server would.
func init() {
	debug.SetGCPercent(300)
}

func CheckSettings[S any](hook func(S) error) {
	checkSettings = func() error {
		var decoded S
		if err := poller.Decode(settings(), &decoded); err != nil {
			return err
		}
		return hook(decoded)
	}
}

func ListPath[S any](hook func(S, string) []string) {
	listPath = func(format string) (poller.JSON, error) {
		var decoded S
		if err := poller.Decode(settings(), &decoded); err != nil {
			return nil, err
		}
		return encode(hook(decoded, format), nil)
	}
}

func Split[R any](hook func(*poller.Page) ([]R, error)) {
	split = func() ([]item, error) {
		values, err := hook(page())
		items := make([]item, len(values))
		for index := 0; index < len(values) && err == nil; index++ {
			items[index].text, err = encode(values[index], nil)
		}
		return items, err
	}
}

func CheckResponse(hook func(*poller.Page) (poller.Verdict, error)) { checkResponse = hook }
func Until(hook func(*poller.Page) (poller.Progress, error))        { until = hook }
func Key[T, R any](hook func(T, *poller.Page) (R, error))           { key = onItem(hook) }
func Watermark[T, R any](hook func(T, *poller.Page) (R, error))     { watermark = onItem(hook) }
func Compare[T, R any](hook func(T, *poller.Page) (R, error))       { compare = onItem(hook) }
func DeletedWhen[T any](hook func(T, *poller.Page) (bool, error))   { deletedWhen = onItem(hook) }
func ResponseWatermark[R any](hook func(*poller.Page) (R, error))   { responseWatermark = onPage(hook) }
func CountRows(hook func(*poller.Page) (int, error))                { countRows = hook }
func NextURL(hook func(*poller.Page) (string, error))               { nextURL = hook }
func NextCursor[R any](hook func(*poller.Page) (R, error))          { nextCursor = onPage(hook) }

func onPage[R any](hook func(*poller.Page) (R, error)) pageHook {
	return func() (poller.JSON, error) { return encode(hook(page())) }
}

func onItem[T, R any](hook func(T, *poller.Page) (R, error)) itemHook {
	return func(item *item) (poller.JSON, error) {
		decoded, isDecoded := item.decoded.(*T)
		if !isDecoded {
			decoded = new(T)
			if err := poller.Decode(item.text, decoded); err != nil {
				return nil, err
			}
			item.decoded = decoded
		}
		return encode(hook(*decoded, page()))
	}
}

// encode returns a hook's result as JSON, or passes its error on.
func encode[R any](value R, err error) (poller.JSON, error) {
	if err != nil {
		return nil, err
	}
	if raw, isRaw := any(value).(poller.JSON); isRaw && raw != nil {
		return raw, nil
	}
	if plain, isText := any(value).(string); isText && isPlainText(plain) {
		return poller.JSON(`"` + plain + `"`), nil
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(value)
	return bytes.TrimSpace(text.Bytes()), err
}

// isPlainText returns whether a text needs no escapes in JSON, as most keys and watermarks do not.
func isPlainText(text string) bool {
	for index := range len(text) {
		if character := text[index]; character < ' ' || character > '~' || character == '"' || character == '\\' {
			return false
		}
	}
	return true
}

// recovering runs a hook, and turns a panic into an error.
func recovering[R any](hook func() (R, error)) (result R, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v%s", cause, location())
		}
	}()
	return hook()
}

// location returns the innermost place on the stack that is in the author's own files.
func location() string {
	var callers [64]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	for {
		frame, hasMore := frames.Next()
		if file, isOwn := strings.CutPrefix(frame.File, Package+"/"); isOwn {
			name := frame.Function[strings.LastIndex(frame.Function, ".")+1:]
			return fmt.Sprintf(" (%s:%d in %s)", file, frame.Line, name)
		}
		if !hasMore {
			return ""
		}
	}
}
