package write

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/tuck/tuck/sidecar/internal/mirror"
)

func TestSparseWritingKeepsEveryByte(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 200 {
		want := make([]byte, random.IntN(6*block))
		for i := random.IntN(5); i > 0 && len(want) > 0; i-- {
			want[random.IntN(len(want))] = 1
		}
		root, err := os.OpenRoot(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		_, err = File(root, "file", &mirror.Entry{Perm: 0o600}, func(w io.Writer) error {
			for piece := range slices.Chunk(want, 1+random.IntN(3*block)) {
				if _, err := w.Write(piece); err != nil {
					return err
				}
			}
			return nil
		})
		if got, _ := root.ReadFile("file"); err != nil || root.Close() != nil || !bytes.Equal(got, want) {
			t.Fatalf("round %d: %d bytes for %d, %v", round, len(got), len(want), err)
		}
	}
}
