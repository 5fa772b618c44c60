//go:build wasip1

package component

import (
	"errors"
	"sync"
	"unsafe"

	"poller"
)

// This file calls the interface `page` of wit/logic.wit.

type responseHead struct {
	url            span
	status         uint16
	success        bool
	headers, links span
	format         span
}

type pollPosition struct {
	watermark, cursor tagged
	number, total     uint64
	now               span
	item, outputs     tagged
}

//go:wasmimport poller:logic/page@0.1.0 settings
func hostSettings(result unsafe.Pointer)

//go:wasmimport poller:logic/page@0.1.0 response
func hostResponse(result unsafe.Pointer)

//go:wasmimport poller:logic/page@0.1.0 position
func hostPosition(result unsafe.Pointer)

//go:wasmimport poller:logic/page@0.1.0 body
func hostBody(result unsafe.Pointer)

//go:wasmimport poller:logic/page@0.1.0 text
func hostText(result unsafe.Pointer)

//go:wasmimport poller:logic/page@0.1.0 window
func hostWindow(result unsafe.Pointer)

// fetch returns the result of one of the host's functions.
func fetch[T any](function func(unsafe.Pointer)) T {
	result := new(T)
	function(unsafe.Pointer(result))
	return *result
}

func settings() poller.JSON {
	return view[byte](fetch[span](hostSettings))
}

// page returns the page that this instance is for. Its body is fetched when a hook reads it.
var page = sync.OnceValue(func() *poller.Page {
	head := fetch[responseHead](hostResponse)
	position := fetch[pollPosition](hostPosition)
	return &poller.Page{
		Status:    int(head.status),
		Success:   head.success,
		URL:       head.url.String(),
		Headers:   toMap(head.headers),
		Links:     toMap(head.links),
		Format:    head.format.String(),
		Settings:  settings(),
		Watermark: toJSON(position.watermark),
		Cursor:    toJSON(position.cursor),
		Item:      toJSON(position.item),
		Outputs:   toJSON(position.outputs),
		Window:    toJSON(fetch[tagged](hostWindow)),
		Number:    int(position.number),
		Total:     int(position.total),
		Now:       position.now.String(),
		Bytes:     sync.OnceValue(func() []byte { return view[byte](fetch[span](hostBody)) }),
		Text:      sync.OnceValues(text),
	}
})

func text() ([]byte, error) {
	result := fetch[tagged](hostText)
	if result.tag == tagError {
		return nil, errors.New(result.String())
	}
	return view[byte](result.span), nil
}

func toMap(pairs span) map[string]string {
	values := make(map[string]string, pairs.length)
	for _, pair := range view[[2]span](pairs) {
		values[pair[0].String()] = pair[1].String()
	}
	return values
}

func toJSON(option tagged) poller.JSON {
	if option.tag == tagNone {
		return nil
	}
	return view[byte](option.span)
}
