package capture

import (
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// stock is the objects of one repository that a restore would have without the new payload.
type stock struct {
	git  *gitstate.Repository
	size int
	// chain and spares are what those payloads hold.
	chain, spares []journal.Sent
}

func newStock(s *share, req Request, chain []snapshot.Payload) *stock {
	k := &stock{git: s.git, size: s.scratch.Format.Size()}
	inChain := make(map[string]bool, len(chain))
	for _, payload := range chain {
		inChain[payload.ID] = true
	}
	for _, sent := range req.Sent {
		if sent.Repository == s.key && inChain[sent.Payload] {
			k.chain = append(k.chain, sent)
		}
	}
	for _, spare := range req.Spares {
		if spare.Sent.Repository == s.key && !inChain[spare.Payload.ID] {
			k.spares = append(k.spares, spare.Sent)
		}
	}
	return k
}

// holder returns the payload that holds an object, or "".
func (k *stock) holder(payloads []journal.Sent, id gitops.ID) string {
	for _, sent := range slices.Backward(payloads) {
		if len(id) == k.size && gitops.IDSet(sent.Objects).Has(id) {
			return sent.Payload
		}
	}
	return ""
}

func (k *stock) inChain(id gitops.ID) bool { return k.holder(k.chain, id) != "" }

// sent reports whether the store has the object, and all that it leads to.
func (k *stock) sent(id gitops.ID) bool { return k.inChain(id) || k.holder(k.spares, id) != "" }

// has also counts what comes with HEAD.
func (k *stock) has(id gitops.ID) bool { return len(id) == k.size && k.git.Holds(id) || k.sent(id) }

// sentTips returns the objects whose history the chain completes.
func (k *stock) sentTips() (tips []gitops.ID) {
	for _, sent := range k.chain {
		for id := range slices.Chunk([]byte(sent.Tips), k.size) {
			tips = append(tips, gitops.ID(id))
		}
	}
	return gitops.Distinct(tips)
}
