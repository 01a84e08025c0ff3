package mount

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"
)

// The names under which the binary must call [RunHelper], and run the filler.
const (
	HelperName = "tuck-mount"
	FillerName = "tuck-fill"
)

// The files that a filler is started with. Its standard input has [Options.Filler].
const (
	FillerDevice = 3 + iota
	FillerImage
	FillerPlan
	// FillerOrders is a socket to the restore. A filler that takes up another's work finds it closed.
	FillerOrders
	// FillerDone is a pipe, which takes a byte once the image is whole.
	FillerDone
)

// helper is the process that stays root for as long as the workspace has a filler.
type helper struct {
	Options
	layers *layers
	// served is the filler's mount, until the loop device holds it. Done and exited are the filler's too.
	served, done *os.File
	exited       chan struct{}
}

// RunHelper is the helper's process.
func RunHelper() error {
	const requestsFD = 3
	unix.CloseOnExec(requestsFD)
	requests := os.NewFile(requestsFD, "requests")
	h := &helper{}
	if err := json.NewDecoder(os.Stdin).Decode(&h.Options); err != nil {
		return err
	}
	for op := make([]byte, 1); ; {
		if n, _ := requests.Read(op); n == 0 {
			break
		}
		files, err := h.do(request(op[0]))
		answer(requests, files, err)
	}
	if h.layers == nil {
		return nil
	}
	if h.layers.stage == building {
		return h.layers.abandon()
	}
	return h.supervise()
}

// do takes no argument from the restore, which is no longer root, and allows each request only in its turn.
func (h *helper) do(r request) (files []*os.File, err error) {
	l := h.layers
	switch {
	case r == mend && l == nil && h.Mending:
		return nil, h.mend()
	case r == begin && l == nil && !h.Mending:
		return h.begin()
	case l == nil || l.stage != building:
	case r == stack && l.loop == "":
		defer h.served.Close()
		return nil, errors.Join(l.stack(fdPath(h.served)+"/"+ServedImage), unix.Unmount(l.path(viewDir), unix.MNT_DETACH))
	case r == commit && l.loop != "":
		return nil, l.setStage(filling)
	case r == abandon:
		defer l.close()
		h.layers, _ = nil, h.served.Close()
		return nil, l.abandon()
	}
	return nil, errors.New("the request is out of its turn")
}

// begin returns the image, and the socket to its filler.
func (h *helper) begin() (_ []*os.File, err error) {
	if h.layers, err = create(string(h.Workspace), h.Owner); err != nil {
		return nil, err
	}
	orders, err := h.startFiller()
	if err != nil {
		return nil, err
	}
	image, err := os.OpenFile(h.layers.path(imageFile), os.O_RDWR, 0)
	return []*os.File{image, orders}, cmp.Or(err, attach(h.served, h.layers.path(viewDir)))
}

func (h *helper) startFiller() (orders *os.File, err error) {
	var device, done, far *os.File
	if h.served, device, err = newFUSE(); err != nil {
		return nil, err
	}
	image, imageErr := os.OpenFile(h.layers.path(imageFile), os.O_RDWR, 0)
	plan, planErr := os.OpenFile(h.layers.path(planFile), os.O_RDWR, 0)
	orders, far, pairErr := socketPair(unix.SOCK_STREAM)
	h.done, done, err = os.Pipe()
	filler := &exec.Cmd{Path: "/proc/self/exe", Args: []string{FillerName}, Stdin: bytes.NewReader(h.Filler), Stderr: os.Stderr}
	filler.ExtraFiles = []*os.File{device, image, plan, far, done}
	defer closeAll(filler.ExtraFiles)
	if err = errors.Join(err, imageErr, planErr, pairErr); err == nil {
		err = filler.Start()
	}
	if err != nil {
		closeAll([]*os.File{orders, h.served, h.done})
		return nil, fmt.Errorf("start the filler: %w", err)
	}
	exited := make(chan struct{})
	h.exited = exited
	go func() {
		_ = filler.Wait() // it says itself what went wrong
		close(exited)
	}()
	return orders, nil
}

// resume starts a filler that takes up the work of one that has ended, and mounts the workspace if need be.
func (h *helper) resume() error {
	orders, err := h.startFiller()
	if err != nil {
		return err
	}
	_ = orders.Close()
	defer h.served.Close()
	if h.layers.loop == "" {
		return h.layers.stack(fdPath(h.served) + "/" + ServedImage)
	}
	return h.layers.changeLoop(fdPath(h.served) + "/" + ServedImage)
}

// mend takes layers on from whatever stage they were left at. It keeps them only if they need a filler.
func (h *helper) mend() (err error) {
	l, err := open(string(h.Workspace))
	if err != nil {
		return err
	}
	defer func() {
		if h.layers = nil; err == nil && h.exited != nil {
			h.layers = l
		}
	}()
	if err := l.awaitLock(); errors.Is(err, unix.EWOULDBLOCK) && l.loop != "" {
		return nil // another helper is at work
	} else if err != nil {
		return fmt.Errorf("another tuck is at work on it: %w", err)
	}
	if l.stage == copied {
		return l.becomePlain()
	}
	_ = os.RemoveAll(l.path(plainDir)) // a part of a copy only takes room
	switch h.layers = l; {
	case l.stage == building:
		return l.abandon()
	case l.stage == filling:
		return h.resume()
	case l.loop == "":
		return l.stack(l.path(imageFile))
	}
	return l.changeLoop(l.path(imageFile))
}

// awaitLock gives the helper of a mount that has just gone the time to end.
func (l *layers) awaitLock() error {
	const patience = 3 * time.Second
	err := l.lock()
	for start := time.Now(); err != nil && (l.loop == "" || l.stage == building) && time.Since(start) < patience; err = l.lock() {
		time.Sleep(10 * time.Millisecond)
	}
	return cmp.Or(err, l.readStage())
}

// supervise replaces a filler that dies, and moves the device to the local image once that is whole.
func (h *helper) supervise() error {
	l := h.layers
	for {
		said, _ := io.ReadAll(io.LimitReader(h.done, 1))
		if _ = h.done.Close(); len(said) > 0 {
			break
		}
		<-h.exited
		if Find(l.name) == nil {
			return nil
		}
		if err := h.resume(); errors.Is(err, errUnmounted) {
			return nil
		} else if err != nil {
			time.Sleep(time.Second)
		}
	}
	if err := l.setStage(filled); err != nil {
		return err
	}
	if err := l.changeLoop(l.path(imageFile)); err != nil && !errors.Is(err, errUnmounted) {
		return err
	}
	<-h.exited
	return nil
}
