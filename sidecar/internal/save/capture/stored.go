package capture

import (
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// storedObjects is the objects of one repository that a restore would have without the new payload.
type storedObjects struct {
	git  *gitstate.Repository
	size int
	// chain and unnamed are what those payloads hold.
	chain, unnamed []journal.Sent
}

func newStoredObjects(s *repoCapture, req Request, chain []snapshot.Payload) *storedObjects {
	k := &storedObjects{git: s.git, size: s.scratch.Format.Size()}
	inChain := make(map[string]bool, len(chain))
	for _, payload := range chain {
		inChain[payload.ID] = true
	}
	for _, sent := range req.Sent {
		if sent.Repository == s.key && inChain[sent.Payload] {
			k.chain = append(k.chain, sent)
		}
	}
	for _, piece := range req.Unnamed {
		if piece.Sent.Repository == s.key && !inChain[piece.Payload.ID] {
			k.unnamed = append(k.unnamed, piece.Sent)
		}
	}
	return k
}

// holder returns the payload that holds an object, or "".
func (k *storedObjects) holder(payloads []journal.Sent, id gitops.ID) string {
	for _, sent := range slices.Backward(payloads) {
		if len(id) == k.size && gitops.IDSet(sent.Objects).Has(id) {
			return sent.Payload
		}
	}
	return ""
}

func (k *storedObjects) inChain(id gitops.ID) bool { return k.holder(k.chain, id) != "" }

// sent reports whether the store has the object, and all that it leads to.
func (k *storedObjects) sent(id gitops.ID) bool {
	return k.inChain(id) || k.holder(k.unnamed, id) != ""
}

// has also counts what comes with HEAD.
func (k *storedObjects) has(id gitops.ID) bool {
	return len(id) == k.size && k.git.Holds(id) || k.sent(id)
}

// sentTips returns the objects whose history the chain completes.
func (k *storedObjects) sentTips() (tips []gitops.ID) {
	for _, sent := range k.chain {
		for id := range slices.Chunk([]byte(sent.Tips), k.size) {
			tips = append(tips, gitops.ID(id))
		}
	}
	return gitops.Distinct(tips)
}
