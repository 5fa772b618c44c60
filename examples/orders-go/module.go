// Package logic has the rules of a shop's order API: it pages by cursor, reports errors inside a
// 200, and lists test orders among the real ones.
package logic

import (
	"time"

	"poller"
)

type Settings struct {
	IncludeTests bool `json:"include_tests"`
}

type Order struct {
	ID      uint64 `json:"id"`
	Updated string `json:"updated"`
	Test    bool   `json:"test"`
}

// ListPath lets a listing be of any size, since poller may then read it in slices.
func ListPath(_ Settings, _ string) []string {
	return []string{"orders"}
}

func CheckResponse(page *poller.Page) (poller.Verdict, error) {
	var problem string
	if err := page.Get(&problem, "error"); err != nil || problem == "" {
		return poller.Verdict{}, err
	}
	if problem == "throttled" {
		return poller.Verdict{Retry: true, After: time.Second}, nil
	}
	return poller.Verdict{Fail: "the shop says: " + problem}, nil
}

func Split(page *poller.Page) ([]poller.JSON, error) {
	var settings Settings
	if err := poller.Decode(page.Settings, &settings); err != nil {
		return nil, err
	}
	rows, err := page.List("orders")
	if err != nil {
		return nil, err
	}
	var kept []poller.JSON
	for _, row := range rows {
		var order Order
		if err := poller.Decode(row, &order); err != nil {
			return nil, err
		}
		if settings.IncludeTests || !order.Test {
			kept = append(kept, row)
		}
	}
	return kept, nil
}

func Key(order Order, _ *poller.Page) (uint64, error) {
	return order.ID, nil
}

func Watermark(order Order, _ *poller.Page) (string, error) {
	return order.Updated, nil
}

func NextCursor(page *poller.Page) (poller.JSON, error) {
	var next poller.JSON
	err := page.Get(&next, "next")
	return next, err
}
