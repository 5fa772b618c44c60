//go:build wasip1

package component

import (
	"fmt"
	"strings"
	"time"

	"poller"
)

// This file has the functions that the host calls. Each returns the address of a WIT result, which
// is written here as 32-bit words. `poller build` exports only those that have a hook.

// The cases of WIT's options and results, and of the variants in wit/logic.wit.
const (
	tagNone, tagSome                                       = 0, 1
	tagOk, tagError                                        = 0, 1
	verdictAccept, verdictRetry, verdictReset, verdictFail = 0, 1, 2, 3
	progressPending, progressDone, progressFailed          = 0, 1, 2
	tagURL, tagCursor                                      = 1, 2
)

// padding follows a tag whose cases include a 64-bit number.
const padding = 0

// ownItems has what Split has returned.
var ownItems []item

// answer returns the address of a result with these words, or with the error if there is one.
func answer(err error, words ...uint32) uint32 {
	if err != nil {
		message := shareText(err.Error())
		return share([]uint32{tagError, message.address, message.length}).address
	}
	return share(append([]uint32{tagOk}, words...)).address
}

// wideAnswer does the same for a result that may hold a 64-bit number.
func wideAnswer(err error, tag uint32, words ...uint32) uint32 {
	result := [8]uint32{tagOk, padding, tag, padding}
	copy(result[4:], words)
	if err != nil {
		message := shareText(err.Error())
		result = [8]uint32{tagError, padding, message.address, message.length}
	}
	return share(result[:]).address
}

func shareText(text string) span {
	return share([]byte(strings.ToValidUTF8(text, "\uFFFD")))
}

func answerList[T any](list []T, err error) uint32 {
	shared := share(list)
	return answer(err, shared.address, shared.length)
}

func toMilliseconds(duration time.Duration) (low, high uint32) {
	milliseconds := uint64(max(0, duration.Milliseconds()))
	return uint32(milliseconds), uint32(milliseconds >> 32)
}

//go:wasmexport poller:logic/settings-check@0.1.0#check-settings
func exportCheckSettings() uint32 {
	_, err := recovering(func() (any, error) { return nil, checkSettings() })
	return answer(err, padding, padding)
}

//go:wasmexport poller:logic/record-list@0.1.0#list-path
func exportListPath(address, length uint32) uint32 {
	format := span{address, length}.String()
	return answerList(recovering(func() (poller.JSON, error) { return listPath(format) }))
}

//go:wasmexport poller:logic/response-check@0.1.0#check-response
func exportCheckResponse() uint32 {
	verdict, err := recovering(func() (poller.Verdict, error) { return checkResponse(page()) })
	switch {
	case verdict.Retry:
		low, high := toMilliseconds(verdict.After)
		return wideAnswer(err, verdictRetry, low, high)
	case verdict.Reset:
		return wideAnswer(err, verdictReset)
	case verdict.Fail != "":
		reason := shareText(verdict.Fail)
		return wideAnswer(err, verdictFail, reason.address, reason.length)
	default:
		return wideAnswer(err, verdictAccept)
	}
}

//go:wasmexport poller:logic/terminal-condition@0.1.0#check-progress
func exportCheckProgress() uint32 {
	progress, err := recovering(func() (poller.Progress, error) { return until(page()) })
	switch {
	case progress.Fail != "":
		reason := shareText(progress.Fail)
		return wideAnswer(err, progressFailed, reason.address, reason.length)
	case progress.Done:
		return wideAnswer(err, progressDone)
	case progress.After != 0:
		low, high := toMilliseconds(progress.After)
		return wideAnswer(err, progressPending, tagSome, padding, low, high)
	default:
		return wideAnswer(err, progressPending, tagNone)
	}
}

//go:wasmexport poller:logic/split@0.1.0#split
func exportSplit() uint32 {
	items, err := recovering(split)
	ownItems = items
	texts := make([]span, len(items))
	for index, item := range items {
		texts[index] = share(item.text)
	}
	return answerList(texts, err)
}

// answerEach returns the address of the hook's result for each item.
func answerEach(hook itemHook, items []item) uint32 {
	results := make([]tagged, len(items))
	for index := range items {
		value, err := recovering(func() (poller.JSON, error) { return hook(&items[index]) })
		if err != nil {
			results[index] = tagged{tagError, shareText(err.Error())}
		} else {
			results[index] = tagged{tagOk, share(value)}
		}
	}
	return answerList(results, nil)
}

func toItems(address, length uint32) []item {
	items := make([]item, length)
	for index, text := range view[span](span{address, length}) {
		items[index].text = view[byte](text)
	}
	return items
}

//go:wasmexport poller:logic/own-items@0.1.0#keys
func exportOwnKeys() uint32 { return answerEach(key, ownItems) }

//go:wasmexport poller:logic/own-items@0.1.0#watermarks
func exportOwnWatermarks() uint32 { return answerEach(watermark, ownItems) }

//go:wasmexport poller:logic/idempotency-key@0.1.0#keys
func exportKeys(address, length uint32) uint32 {
	return answerEach(key, toItems(address, length))
}

//go:wasmexport poller:logic/watermark@0.1.0#watermarks
func exportWatermarks(address, length uint32) uint32 {
	return answerEach(watermark, toItems(address, length))
}

//go:wasmexport poller:logic/comparison@0.1.0#compared-parts
func exportComparedParts(address, length uint32) uint32 {
	return answerEach(compare, toItems(address, length))
}

//go:wasmexport poller:logic/deletion-check@0.1.0#deletions
func exportDeletions(address, length uint32) uint32 {
	return answerEach(deletedWhen, toItems(address, length))
}

//go:wasmexport poller:logic/response-watermark@0.1.0#response-watermark
func exportResponseWatermark() uint32 {
	return answerList(recovering(responseWatermark))
}

//go:wasmexport poller:logic/row-count@0.1.0#count-rows
func exportCountRows() uint32 {
	count, err := recovering(func() (int, error) { return countRows(page()) })
	if count < 0 && err == nil {
		err = fmt.Errorf("expected a count, not %d", count)
	}
	return answerList([]uint64{uint64(count)}, err)
}

//go:wasmexport poller:logic/paging@0.1.0#next-page
func exportNextPage(count uint64) uint32 {
	page().Count = int(count)
	if nextCursor != nil {
		cursor, err := recovering(nextCursor)
		text := share(cursor)
		return answer(err, tagCursor, text.address, text.length)
	}
	url, err := recovering(func() (string, error) { return nextURL(page()) })
	text := shareText(url)
	return answer(err, tagURL, text.address, text.length)
}
