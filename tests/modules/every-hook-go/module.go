// Package logic has the hooks that no example has, each steered by the body. A test expects the
// panic in Key on line 50.
package logic

import (
	"errors"
	"fmt"
	"time"

	"poller"
)

type Item struct {
	ID    *struct{ Inner any }
	State poller.JSON
	Gone  bool
}

func CheckSettings(settings map[string]any) error {
	if settings["bad"] != nil {
		panic(errors.New("a bad setting"))
	}
	return nil
}

func CheckResponse(page *poller.Page) (poller.Verdict, error) {
	return poller.Verdict{Reset: page.Status == 410}, nil
}

func Until(page *poller.Page) (poller.Progress, error) {
	var state string
	err := page.Get(&state, "state")
	answers := map[string]poller.Progress{
		"later": {After: 250 * time.Millisecond},
		"never": {Fail: "no luck"},
		"done":  {Done: true},
	}
	return answers[state], err
}

func Split(page *poller.Page) ([]poller.JSON, error) {
	fmt.Println("splitting", page.Headers["x-note"], page.Links["next"], string(page.Watermark), page.Number)
	if page.Window != nil {
		return []poller.JSON{page.Window}, nil
	}
	return page.List("items")
}

func Key(item Item, _ *poller.Page) (any, error) {
	return item.ID.Inner, nil
}

func ResponseWatermark(page *poller.Page) (token any, err error) {
	err = page.Get(&token, "token")
	return token, err
}

func CountRows(page *poller.Page) (rows int, err error) {
	err = page.Get(&rows, "rows")
	return rows, err
}

func Compare(item Item, _ *poller.Page) (poller.JSON, error) {
	return item.State, nil
}

func DeletedWhen(item Item, _ *poller.Page) (bool, error) {
	return item.Gone, nil
}
