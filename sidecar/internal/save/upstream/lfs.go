package upstream

import (
	"context"
	"slices"
	"time"

	"github.com/tuck/tuck/gitops"
)

// lfsAnswer is what the LFS server said of some content, and when it was asked.
type lfsAnswer struct {
	held  bool
	asked time.Time
}

// LFS is [Asker.Answer] for content in LFS: it returns the OIDs of that which the remote's server is known to have.
// Failure is why the server could not be asked, the last time that it was.
func (a *Asker) LFS(q Question, answer Answer, pointers []gitops.Pointer, p Patience) (held map[string]bool, wait <-chan struct{}, failure error) {
	if len(pointers) == 0 || answer.Advertised == nil || gitops.DependsOn(answer.LFSURL, q.Doomed) {
		return nil, nil, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	held = map[string]bool{}
	never, tooOld := false, false
	unknown := slices.DeleteFunc(slices.Clone(pointers), func(pointer gitops.Pointer) bool {
		last, known := a.lfs[pointer.OID]
		held[pointer.OID], never, tooOld = last.held, never || !known, tooOld || last.asked.Before(p.Since)
		// What it lacked may have been pushed since.
		return known && !last.asked.Before(p.Since) && (last.held || !last.asked.Before(answer.asked))
	})
	if len(unknown) == 0 {
		return held, nil, a.lfsErr
	}
	if !a.content.running() {
		a.content = inquire(answer.Remote, func(ctx context.Context) { a.askLFS(ctx, q.Scratch, answer, unknown) })
	}
	return held, a.content.wait(tooOld || never && p.Answer, true), nil
}

func (a *Asker) askLFS(ctx context.Context, scratch *gitops.Scratch, answer Answer, pointers []gitops.Pointer) {
	asked := time.Now()
	held, err := scratch.AskLFS(ctx, answer.Remote, answer.LFSURL, pointers)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.lfs == nil {
		a.lfs = map[string]lfsAnswer{}
	}
	for _, pointer := range pointers {
		a.lfs[pointer.OID] = lfsAnswer{held[pointer.OID], asked}
	}
	a.lfsErr = err
	if time.Since(asked) > grace/2 && len(held) > 0 {
		a.Changed()
	}
}
