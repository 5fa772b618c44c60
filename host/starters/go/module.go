// Package logic has the hooks for an API that answers like sample.json.
package logic

import "poller"

// Item has the members that the hooks read. The event has the whole item.
type Item struct {
	ID      poller.JSON `json:"id"`
	Updated string      `json:"updated"`
}

func Split(page *poller.Page) ([]poller.JSON, error) {
	return page.List("items")
}

func Key(item Item, _ *poller.Page) (poller.JSON, error) {
	return item.ID, nil
}

func Watermark(item Item, _ *poller.Page) (string, error) {
	return item.Updated, nil
}

func NextURL(page *poller.Page) (string, error) {
	var next string
	err := page.Get(&next, "next")
	return next, err
}
