package logic

import (
	"os"
	"testing"

	"poller"
)

// This tests the hooks on sample.json, without building the module.
func TestTheSampleHasTwoItemsAndANextPage(t *testing.T) {
	body, err := os.ReadFile("sample.json")
	if err != nil {
		t.Fatal(err)
	}
	page := poller.NewPage(body)
	items, err := Split(page)
	if err != nil || len(items) != 2 {
		t.Fatalf("Split gave %s, %v", items, err)
	}
	var item Item
	if err := poller.Decode(items[1], &item); err != nil {
		t.Fatal(err)
	}
	if key, _ := Key(item, page); string(key) != `"b"` {
		t.Errorf("Key gave %s", key)
	}
	if watermark, _ := Watermark(item, page); watermark != "2026-01-03T08:00:00Z" {
		t.Errorf("Watermark gave %q", watermark)
	}
	if next, _ := NextURL(page); next != "/items?page=2" {
		t.Errorf("NextURL gave %q", next)
	}
}
