package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

// answerWithin bounds the requests that a sidecar answers at once. It allows for one that systemd must start first.
const answerWithin = 30 * time.Second

// promptly is for a verb that must not hang on a stuck sidecar.
func promptly(body actionFunc) actionFunc {
	return func(ctx context.Context, tuck *sidecar.Local, args []string) error {
		ctx, cancel := context.WithTimeout(ctx, answerWithin)
		defer cancel()
		return body(ctx, tuck, args)
	}
}

func (c *cli) status() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Say what is unsaved, and what keeps the VM awake",
		Long:  "Describe the sidecar. It fails unless one answers and is watching.",
		Args:  noArgs,
		RunE: c.action(promptly(func(ctx context.Context, tuck *sidecar.Local, _ []string) error {
			status, err := tuck.Client().Status(ctx)
			if api.CodeOf(err) == api.CodeNoSidecar {
				return c.mountAlone(tuck, err)
			} else if err != nil {
				return err
			}
			return report(c, status, printStatus)
		})),
	}
}

// mountAlone prints what can be said of a mounted workspace with no sidecar, and then fails for want of one.
func (c *cli) mountAlone(tuck *sidecar.Local, noSidecar error) error {
	type alone struct {
		Mount api.MountStatus `json:"mount"`
	}
	mount, down := tuck.Mount()
	if down != nil {
		return api.Errorf(api.CodeNoSidecar, "%w; %w", noSidecar, down).WithHint(api.ErrorOf(down).Hint)
	}
	if mount != nil {
		if err := report(c, alone{*mount}, func(w io.Writer, a alone) { field(w, "mounted", escape(mountText(a.Mount))) }); err != nil {
			return err
		}
	}
	return noSidecar
}

// printStatus puts what needs attention first, and leaves out the lines that have nothing to say.
func printStatus(w io.Writer, status api.Status) {
	fmt.Fprintf(w, "%s: %s\n", escape(status.Workspace), stateText(status))
	printProblems(w, status)
	field(w, "unsaved", unsavedText(status))
	if status.Progress != nil {
		field(w, "working", progressText(*status.Progress))
	}
	if status.Mount != nil {
		field(w, "mounted", escape(mountText(*status.Mount)))
	}
	const shown = 5
	if pending := status.Uploading; pending != nil {
		field(w, "to upload", fmt.Sprintf("%s in %s", size(pending.Bytes), count(pending.Count, "path")))
		for _, e := range pending.Entries[:min(len(pending.Entries), shown)] {
			field(w, "", fmt.Sprintf("%s (%s)", escape(e.Path), size(e.Bytes)))
		}
	}
	if last := status.Last; last != nil {
		field(w, "last snapshot", fmt.Sprintf("%s, %s (%s)", escape(last.ID), humanize.Time(last.Time), standing(*last)))
	} else {
		field(w, "last snapshot", "none since the sidecar started")
	}
	fields(w, "kept awake by", status.Awake)
	if !status.NextTry.IsZero() {
		field(w, "next sleep try", moment(status.NextTry))
	}
	field(w, "session", fmt.Sprintf("%s in %s", escape(status.Session), escape(status.Store)))
	field(w, "home", escape(status.Home))
	field(w, "disk", diskText(status))
	field(w, "tracking", trackingText(status))
	field(w, "", escape(status.TrackerNote))
	fields(w, "open for writing", status.Writers[:min(len(status.Writers), shown)])
	if status.WritersTotal > shown {
		field(w, "", fmt.Sprintf("and %d more", status.WritersTotal-shown))
	}
}

func printProblems(w io.Writer, status api.Status) {
	printFailure(w, "cause", status.Cause)
	if status.Cause == nil || status.CheckpointError != nil && status.CheckpointError.Code != status.Cause.Code {
		printFailure(w, "saves fail", status.CheckpointError)
	}
	if status.Cause == nil || status.Cause.Code != api.CodeRewindUnfinished {
		printFailure(w, "rewind", status.UnfinishedRewind)
	}
	if status.Fenced {
		field(w, "fenced", "this VM does not own the session, so its work goes into side snapshots; `tuck save --adopt` takes it over")
	}
	if outbox := status.Outbox; outbox.Pending > 0 {
		field(w, "outbox", count(outbox.Pending, "event")+" not delivered")
		field(w, "", escape(outbox.LastError))
	}
	for _, event := range status.Outbox.Rejected {
		field(w, "hook rejected", fmt.Sprintf("%s %s: %s", escape(event.Type), escape(event.ID), escape(event.Reason)))
	}
}

func stateText(status api.Status) string {
	text := words(status.State)
	if release := status.Release; release != nil {
		text += fmt.Sprintf(" (%s on snapshot %s)", escape(release.Decision), escape(release.Snapshot))
	} else if status.Attempts > 0 {
		text += fmt.Sprintf(" (%d of %d tries spent)", status.Attempts, status.MaxAttempts)
	}
	return text
}

func unsavedText(status api.Status) string {
	text := count(status.DirtyPaths, "path")
	switch {
	case status.DirtyPaths > 0:
	case status.Unsaved:
		text = "a save is due"
	default:
		return "nothing"
	}
	if !status.OldestUnsaved.IsZero() {
		text += fmt.Sprintf(", the oldest change %v ago", time.Duration(status.UnsavedSeconds)*time.Second)
	}
	return text
}

func mountText(mount api.MountStatus) string {
	done := fmt.Sprintf("%s of %s", size(mount.Bytes), size(mount.TotalBytes))
	switch mount.State {
	case api.MountFilled:
		return "filled, so all its files are on this disk"
	case api.MountIncomplete:
		return "incomplete, since the store has lost some pieces; they are made up for, and `tuck prompt` names any cache that was dropped"
	case api.MountStopped:
		return "stopped at " + done + ", since the fill was killed, and reads fail; run `tuck save` as root"
	case api.MountWaiting:
		return "waiting at " + done + ", as do reads of the rest: " + mount.Trouble
	}
	return strings.TrimSuffix("filling, "+done+"; "+mount.Trouble, "; ")
}

func diskText(status api.Status) string {
	text := size(status.StateBytes) + " on this machine"
	if status.CopyBytes > 0 {
		text += fmt.Sprintf(" (%s set aside by restores and rewinds, which `tuck gc --discard` deletes)", size(status.CopyBytes))
	}
	if status.Last != nil {
		text += ", " + size(status.StoreBytes) + " in the store"
	}
	return text
}

func trackingText(status api.Status) string {
	parts := []string{escape(status.Tracker)}
	if status.Watches > 0 {
		parts = append(parts, count(status.Watches, "watch"))
	}
	if status.PolledDirs > 0 {
		parts = append(parts, "polling "+count(status.PolledDirs, "directory")+" that cannot be watched")
	}
	sweeps := count(status.Sweeps, "sweep")
	if status.LastSweep != "" {
		sweeps += " (last: " + escape(status.LastSweep) + ")"
	}
	return strings.Join(append(parts, sweeps), ", ")
}
