//go:build wasip1

package component

import "unsafe"

// This file has the memory that the host reads and writes, laid out as the component model's
// canonical ABI has it.

const (
	wasmPageSize = 64 << 10
	maxAlignment = 8
)

// A span is a string or a list.
type span struct{ address, length uint32 }

// A tagged is an option or a result whose cases are strings.
type tagged struct {
	tag uint32
	span
}

var (
	// The unused part of the memory that cabiRealloc has last taken.
	freeStart, freeEnd uintptr
	// All that the host has been given an address of, which the garbage collector must leave alone.
	pinned []unsafe.Pointer
)

//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

// cabiRealloc gives the host memory for its strings and lists. Go's heap is of no use here: WASI's
// adapter calls this before the runtime has started, and a garbage collection would read the clock,
// which the component model forbids during this call. An instance lives for one page, so the memory
// is never freed.
//
//go:wasmexport cabi_realloc
func cabiRealloc(old, oldSize, _, size uint32) uint32 {
	needed := (uintptr(size) + maxAlignment) &^ (maxAlignment - 1)
	if freeEnd-freeStart < needed {
		taken := (needed + wasmPageSize - 1) &^ (wasmPageSize - 1)
		freeStart = uintptr(sbrk(taken))
		freeEnd = freeStart + taken
	}
	address := uint32(freeStart)
	freeStart += needed
	if oldSize > 0 {
		copy(view[byte](span{address, size}), view[byte](span{old, oldSize}))
	}
	return address
}

// view returns a list that the host has written, without copying it.
func view[T any](list span) []T {
	return unsafe.Slice((*T)(unsafe.Add(nil, list.address)), list.length)
}

// share returns a list for the host to read.
func share[T any](list []T) span {
	pointer := unsafe.Pointer(unsafe.SliceData(list))
	pinned = append(pinned, pointer)
	return span{uint32(uintptr(pointer)), uint32(len(list))}
}

func (text span) String() string {
	return string(view[byte](text))
}
