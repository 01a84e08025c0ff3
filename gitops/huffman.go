package gitops

import (
	"bytes"
	"math/bits"
	"slices"
	"sync"
)

// meaning is what a symbol of DEFLATE stands for. From the lowest bit up it has the length of the symbol's code in four
// bits, the number of extra bits that follow the code in four, the flags, and from bit 16 the base to which those add.
type meaning uint32

const (
	literal meaning = 1 << (8 + iota)
	endOfBlock
	// repeats is for the code of code lengths, where it repeats the last length. With no flag, a symbol there repeats zero.
	repeats
	invalid
)

func means(base, extra int) meaning { return meaning(base<<16 | extra<<4) }

func (m meaning) length() uint { return uint(m & 15) }
func (m meaning) extra() uint  { return uint(m >> 4 & 15) }
func (m meaning) base() int    { return int(m >> 16) }

// The three alphabets, by symbol.
var (
	lengthMeanings   = append(literalsUpTo(16), means(3, 2)|repeats, means(3, 3), means(11, 7))
	literalMeanings  = slices.Concat(literalsUpTo(256), []meaning{endOfBlock}, ranges(3, 28, 4), []meaning{means(258, 0), invalid, invalid})
	distanceMeanings = append(ranges(1, 30, 2), invalid, invalid)
)

func literalsUpTo(count int) []meaning {
	all := make([]meaning, count)
	for i := range all {
		all[i] = means(i, 0) | literal
	}
	return all
}

// ranges returns symbols that cover the numbers from base up. After the first two groups, each has one more extra bit.
func ranges(base, count, group int) []meaning {
	all := make([]meaning, count)
	for i := range all {
		extra := max(0, i/group-1)
		all[i], base = means(base, extra), base+1<<extra
	}
	return all
}

const (
	tableBits = 10
	tableSize = 1 << tableBits
	longest   = 15
)

// code is a canonical Huffman code.
type code struct {
	// table has a meaning for the next bits of input, or zero if they begin a longer code.
	table [tableSize]meaning
	// sorted has the meanings in the order of their codes, and counts how many there are of each length.
	sorted [288]meaning
	counts [longest + 1]int
}

var fixedCodes = sync.OnceValue(func() *[2]code {
	var codes [2]code
	run := func(length byte, count int) []byte { return bytes.Repeat([]byte{length}, count) }
	codes[0].build(slices.Concat(run(8, 144), run(9, 112), run(7, 24), run(8, 8)), literalMeanings)
	codes[1].build(run(5, 32), distanceMeanings)
	return &codes
})

// build makes the code in which each symbol has the given length, and reports whether there is one.
func (c *code) build(lengths []uint8, meanings []meaning) bool {
	clear(c.counts[:])
	for _, length := range lengths {
		c.counts[length]++
	}
	var starts [longest + 2]int
	for length := 1; length <= longest; length++ {
		starts[length+1] = starts[length] + c.counts[length]
	}
	for symbol, length := range lengths {
		if length > 0 {
			c.sorted[starts[length]] = meanings[symbol] | meaning(length)
			starts[length]++
		}
	}
	// The table doubles for each length, since a shorter code matches whatever bit follows it.
	c.table[0] = 0
	next, sorted := 0, c.sorted[:]
	for length := 1; length <= longest; length++ {
		next <<= 1
		if next+c.counts[length] > 1<<length {
			return false
		}
		if length <= tableBits {
			copy(c.table[1<<(length-1):], c.table[:1<<(length-1)])
			for i, m := range sorted[:c.counts[length]] {
				c.table[bits.Reverse16(uint16(next+i))>>(16-length)] = m
			}
		}
		next, sorted = next+c.counts[length], sorted[c.counts[length]:]
	}
	return true
}

// decode returns the meaning of the code in the lowest bits.
func (c *code) decode(held uint64) meaning {
	if m := c.table[held%tableSize]; m != 0 {
		return m
	}
	return c.search(held)
}

func (c *code) search(held uint64) meaning {
	offset, skipped := 0, 0
	for _, count := range c.counts[1:] {
		offset, held = offset<<1|int(held&1), held>>1
		if offset < count {
			return c.sorted[skipped+offset]
		}
		offset, skipped = offset-count, skipped+count
	}
	return invalid
}
