package gitops

import (
	"bytes"
	"compress/flate"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

// sample returns data with noise, runs, near and far matches, and symbols so rare that their codes are long.
func sample(random *rand.Rand, size int) []byte {
	var data []byte
	for len(data) < size {
		length := 1 + random.IntN(1<<random.IntN(12))
		distance, kind := 1+random.IntN(1<<random.IntN(17)), random.IntN(4)
		for range length {
			switch {
			case kind == 0:
				data = append(data, byte(random.Uint32()))
			case kind == 1 || distance > len(data):
				data = append(data, byte(3*random.ExpFloat64()))
			default:
				data = append(data, data[len(data)-distance])
			}
		}
	}
	return data[:size]
}

// deflated is followed by as many bytes as a pack's checksums take.
func deflated(data []byte, level int) []byte {
	var out bytes.Buffer
	w, _ := flate.NewWriter(&out, level)
	_, _ = w.Write(data[:len(data)/3])
	if len(data)%2 == 0 {
		_ = w.Flush()
	}
	_, _ = w.Write(data[len(data)/3:])
	_ = w.Close()
	return append(out.Bytes(), make([]byte, 24)...)
}

func TestInflateUndoesEveryLevel(t *testing.T) {
	random, f := rand.New(rand.NewPCG(1, 2)), new(inflater)
	for i := range 300 {
		data, level := sample(random, random.IntN(1<<random.IntN(21))), i%12-2
		var out bytes.Buffer
		packed := bytes.NewReader(deflated(data, level))
		if err := f.inflate(&out, packed, 0, int64(len(data))); err != nil || !bytes.Equal(out.Bytes(), data) {
			t.Fatalf("%d bytes at level %d came back as %d others: %v", len(data), level, out.Len(), err)
		}
		for _, size := range []int{len(data) / 2, len(data) + 1} {
			if out.Reset(); size != len(data) && (f.inflate(&out, packed, 0, int64(size)) == nil || out.Len() > size) {
				t.Fatalf("%d bytes passed for %d, or %d were written", len(data), size, out.Len())
			}
		}
	}
}

func TestInflateReadsDamagedDataAsTheLibraryDoes(t *testing.T) {
	random, f := rand.New(rand.NewPCG(3, 4)), new(inflater)
	for i := range 1000 {
		data := sample(random, random.IntN(1<<random.IntN(13)))
		sound := deflated(data, i%12-2)
		for range 10 {
			packed := bytes.Clone(sound)
			packed[random.IntN(len(packed)-24)] ^= 1 << random.IntN(8)
			want, wantErr := io.ReadAll(flate.NewReader(bytes.NewReader(packed[:len(packed)-24])))
			var out bytes.Buffer
			err := f.inflate(&out, bytes.NewReader(packed), 0, int64(len(want)))
			if wantErr == nil && (err != nil || !bytes.Equal(out.Bytes(), want)) {
				t.Fatalf("%x: %v", packed, err)
			}
			if f.inflate(io.Discard, bytes.NewReader(sound[:random.IntN(len(sound)-24)]), 0, int64(len(data))) == nil {
				t.Fatalf("a part of %x passed for the whole", sound)
			}
		}
	}
}

// BenchmarkInflate is the reason for having an inflater.
func BenchmarkInflate(b *testing.B) {
	var data []byte
	sources, _ := filepath.Glob("*.go")
	for _, source := range sources {
		text, _ := os.ReadFile(source)
		data = append(data, text...)
	}
	packed, f := deflated(data, flate.DefaultCompression), new(inflater)
	for name, inflate := range map[string]func() error{
		"own":     func() error { return f.inflate(io.Discard, bytes.NewReader(packed), 0, int64(len(data))) },
		"library": func() error { _, err := io.Copy(io.Discard, flate.NewReader(bytes.NewReader(packed))); return err },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				if err := inflate(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
