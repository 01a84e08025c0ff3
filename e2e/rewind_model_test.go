package e2e

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRewindingToAnyTurnAndBackIsExact(t *testing.T) {
	rapidDefaults(t, map[string]string{
		"rapid.checks": fmt.Sprint(scaled(1, 40)), "rapid.seed": fmt.Sprint(scaled(1, 0)), "rapid.nofailfile": "true",
	})
	operations := slices.Concat(fileOperations, gitOperations)
	inModes(t, func(t *testing.T, mode watchMode) {
		if mode == withOverlay {
			needFUSE(t)
		}
		rapid.Check(t, func(t *rapid.T) {
			m := newMachine(t)
			m.configure("capture.interval = \"0s\"\nretention.keep = 1")
			// Turns need a sidecar. With none, it is stopped for each rewind.
			watching := map[bool]watchMode{false: mode, true: withNotify}[mode == noSidecar]
			run := &modelRun{m: m, sidecar: m.start(watching)}
			var starts []description
			for range scaled(2, 4) {
				for range 3 {
					starts = append(starts, m.rewindable())
					m.sh(`tuck activity busy`)
					run.work(operations)(t)
					run.work(operations)(t)
					m.sh(`tuck activity idle`)
				}
				if rapid.Bool().Draw(t, "sleep") {
					m.roundTrip()
					run.sidecar = m.start(watching)
				}
				if mode == noSidecar {
					run.sidecar.stop()
				}
				run.rewindTwice(t, starts)
				if mode == noSidecar {
					run.sidecar = m.start(watching)
				}
			}
		})
	}, withNotify, withOverlay, noSidecar)
}

// rewindTwice goes to two turns, and back through both undos. Then it may stay at a third.
func (r *modelRun) rewindTwice(t *rapid.T, starts []description) {
	m := r.m
	const stays = `git for-each-ref refs/remotes`
	home, remotes := m.describeTree(m.home, "~"), m.run(m.script(stays)).stdout
	toTurn := func() (undo string) {
		turn := rapid.IntRange(1, len(starts)).Draw(t, "turn")
		rewound := m.rewind("--turn", fmt.Sprint(turn))
		requireSame(t, fmt.Sprintf("the start of turn %d, after %+v,", turn, rewound), starts[turn-1], m.rewindable())
		return rewound.Undo
	}
	var undos []string
	var states []description
	for range 2 {
		states = append(states, m.rewindable())
		undos = append(undos, toTurn())
	}
	for i, undo := range slices.Backward(undos) {
		m.rewind("--snapshot", undo)
		requireSame(t, "the undone rewind", states[i], m.rewindable())
	}
	if rapid.Bool().Draw(t, "stay") {
		toTurn()
	}
	requireSame(t, "home", home, m.describeTree(m.home, "~"))
	requireEqual(t, "the remote-tracking refs", m.run(m.script(stays)).stdout, remotes)
}
