package poller

import (
	"bytes"
	"encoding/json"
)

// This file cuts valid JSON apart. encoding/json would read each part twice, with a call for every
// byte, and calls are slow in WebAssembly.

// split returns the elements of an array, or the names and values of an object in turn.
func split(container JSON) []JSON {
	parts := []JSON{}
	depth, start := 0, 1
	for index := 0; index < len(container); index++ {
		endsPart := false
		switch container[index] {
		case '"':
			for index++; container[index] != '"'; index++ {
				if container[index] == '\\' {
					index++
				}
			}
		case '[', '{':
			depth++
		case ']', '}':
			depth--
			endsPart = depth == 0
		case ',', ':':
			endsPart = depth == 1
		}
		if endsPart {
			if part := bytes.TrimSpace(container[start:index]); len(part) > 0 {
				parts = append(parts, part[:len(part):len(part)])
			}
			start = index + 1
		}
	}
	return parts
}

// members returns the members of an object by their names.
func members(object JSON) map[string]JSON {
	parts := split(object)
	found := make(map[string]JSON, len(parts)/2)
	for index := 0; index < len(parts); index += 2 {
		var name string
		// The name is a valid string, so this cannot fail.
		_ = json.Unmarshal(parts[index], &name)
		found[name] = parts[index+1]
	}
	return found
}
