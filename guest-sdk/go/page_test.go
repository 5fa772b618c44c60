package poller

import (
	"fmt"
	"testing"
)

func TestListFindsTheElementsAndRefusesHalfABody(t *testing.T) {
	for body, expected := range map[string]string{
		` {"a": {"\u0062": [ 1 , "],\"\\" ,{"c":[2,3]}, [] ]}, "d": 4} `: `[1 "],\"\\" {"c":[2,3]} []] <nil>`,
		`{"a": {"b": [ ]}}`:  `[] <nil>`,
		`{"a": null}`:        `[] the body has no list at .a.b`,
		`{"a": {"b": "[]"}}`: `[] the body has no list at .a.b`,
		`{"a": [1]}`:         `[] the body has no object at .a`,
		`{"a": {"b": [1]}`:   `[] cannot decode the JSON: unexpected end of JSON input`,
	} {
		list, err := NewPage([]byte(body)).List("a", "b")
		if actual := fmt.Sprintf("%s %v", list, err); actual != expected {
			t.Errorf("%s gave %s", body, actual)
		}
	}
}
