package session

import (
	"runtime"
	"runtime/debug"
)

// packHeap is for building the mirrors, which stay for hours. Go never moves what it has allocated, so only frequent
// collections keep gaps out of them. Once done is called, garbage may take a few MiB, or two fifths of a large heap.
func packHeap() (done func()) {
	const whilePacking, least, most, room = 10, 40, 100, 24 << 20
	debug.SetGCPercent(whilePacking)
	return func() {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		debug.SetGCPercent(int(min(max(100*room/(1+stats.HeapAlloc), least), most)))
	}
}

// trimHeap returns to the system all the memory that is not in use.
func trimHeap() {
	runtime.GC() // what is in a sync.Pool outlasts one collection
	debug.FreeOSMemory()
}
