package agent

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// Claude Code, Codex and Gemini CLI share one shape: "hooks" has a list of groups for each event, and each group has a
// list of "hooks". The syntax tree is edited in place, so that order, spacing and comments stay.

type group struct {
	Hooks []command `json:"hooks"`
}

type command struct {
	Type    string `json:"type"`
	Command string `json:"command"`
}

const (
	byteOrderMark = "\ufeff"
	indent        = "  "
)

// settings is a parsed file.
type settings struct {
	prefix []byte
	top    hujson.Value
}

func parseSettings(data []byte) (*settings, error) {
	text := bytes.TrimPrefix(data, []byte(byteOrderMark))
	s := &settings{prefix: data[: len(data)-len(text) : len(data)-len(text)]}
	if len(bytes.TrimSpace(text)) == 0 {
		text = []byte("{}\n")
	}
	var err error
	s.top, err = hujson.Parse(text)
	return s, err
}

func (s *settings) pack() []byte { return append(s.prefix, s.top.Pack()...) }

func newline(depth int) hujson.Extra { return hujson.Extra("\n" + strings.Repeat(indent, depth)) }

// as returns what a value holds. A null becomes an empty one.
func as[Kind hujson.Object | hujson.Array](v *hujson.Value, what string) (*Kind, error) {
	if v.Value.Kind() == 'n' {
		v.Value, _ = any(new(Kind)).(hujson.ValueTrimmed)
	}
	held, ok := any(v.Value).(*Kind)
	if !ok {
		return nil, fmt.Errorf("%s has the wrong type: %.40s", what, v.String())
	}
	return held, nil
}

// member returns an object's member, which it adds as a null at a depth if need be.
func member(object *hujson.Object, name string, depth int) *hujson.Value {
	for i, m := range slices.Backward(object.Members) { // the last of equal names counts
		if text(&m.Name) == name {
			return &object.Members[i].Value
		}
	}
	if len(object.Members)+len(object.AfterExtra) == 0 {
		object.AfterExtra = newline(depth - 1)
	}
	object.Members = append(object.Members, hujson.ObjectMember{
		Name:  hujson.Value{BeforeExtra: newline(depth), Value: hujson.String(name)},
		Value: hujson.Value{BeforeExtra: hujson.Extra(" "), Value: hujson.Literal("null")},
	})
	return &object.Members[len(object.Members)-1].Value
}

// text returns a string's value, and "" for anything else.
func text(v *hujson.Value) string {
	if v == nil || v.Value.Kind() != '"' {
		return ""
	}
	literal, _ := v.Value.(hujson.Literal)
	return literal.String()
}

// elements returns those of the array at a JSON pointer, or none.
func elements(v *hujson.Value, pointer string) []hujson.Value {
	if found := v.Find(pointer); found != nil {
		if array, ok := found.Value.(*hujson.Array); ok {
			return array.Elements
		}
	}
	return nil
}

func (a Agent) isOwn(hook hujson.Value) bool {
	return strings.Contains(text(hook.Find("/command")), " agent hook "+a.Name)
}

// ownCommands returns the commands of tuck's hooks for an event.
func (a Agent) ownCommands(s *settings, event string) (commands []*hujson.Value) {
	for _, g := range elements(&s.top, "/hooks/"+event) {
		for _, hook := range elements(&g, "/hooks") {
			if a.isOwn(hook) {
				commands = append(commands, hook.Find("/command"))
			}
		}
	}
	return commands
}

// withHooks returns the settings with line run at each event. A hook that is there already keeps its place.
func (a Agent) withHooks(data []byte, line string) ([]byte, error) {
	s, err := parseSettings(data)
	if err != nil {
		return nil, err
	}
	for _, e := range a.events {
		commands := a.ownCommands(s, e.name)
		for _, old := range commands {
			if text(old) != line {
				old.Value = hujson.String(line)
			}
		}
		if len(commands) == 0 {
			if err := s.add(e.name, line); err != nil {
				return nil, err
			}
		}
	}
	return s.pack(), nil
}

func (s *settings) add(event, line string) error {
	top, err := as[hujson.Object](&s.top, "the whole")
	if err != nil {
		return err
	}
	hooks, err := as[hujson.Object](member(top, "hooks", 1), "hooks")
	if err != nil {
		return err
	}
	groups, err := as[hujson.Array](member(hooks, event, 2), "hooks."+event)
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(group{Hooks: []command{{Type: "command", Command: line}}})
	if err != nil {
		return err
	}
	added, err := hujson.Parse(encoded)
	if err != nil {
		return err
	}
	if len(groups.Elements)+len(groups.AfterExtra) == 0 {
		groups.AfterExtra = newline(2)
	}
	added.BeforeExtra = newline(3)
	groups.Elements = append(groups.Elements, added)
	return nil
}

// withoutHooks returns the settings less tuck's hooks, and less whatever held nothing else.
func (a Agent) withoutHooks(data []byte) ([]byte, error) {
	s, err := parseSettings(data)
	if err != nil {
		return nil, err
	}
	before := s.pack()
	emptied := a.prune(&s.top, 0)
	switch after := s.pack(); {
	case bytes.Equal(before, after):
		return data, nil
	case emptied:
		return nil, nil
	default:
		return after, nil
	}
}

// prune removes tuck's hooks beneath a value, and reports whether that leaves it with no purpose. The depths are: the
// whole, its hooks, an event's groups, a group, its hooks, and a hook.
func (a Agent) prune(v *hujson.Value, depth int) (emptied bool) {
	const whole, oneGroup, oneHook = 0, 3, 5
	if depth == oneHook {
		return a.isOwn(*v)
	}
	comment := func(extra hujson.Extra) bool { return len(bytes.TrimSpace(extra)) > 0 }
	switch value := v.Value.(type) {
	case *hujson.Array:
		had := len(value.Elements)
		value.Elements = slices.DeleteFunc(value.Elements, func(e hujson.Value) bool { return a.prune(&e, depth+1) })
		return had > 0 && len(value.Elements) == 0 && !comment(value.AfterExtra)
	case *hujson.Object:
		had := len(value.Members)
		value.Members = slices.DeleteFunc(value.Members, func(m hujson.ObjectMember) bool {
			return (depth != whole && depth != oneGroup || text(&m.Name) == "hooks") && a.prune(&m.Value, depth+1)
		})
		if depth == oneGroup { // a matcher alone is no group
			return len(value.Members) < had
		}
		return had > 0 && len(value.Members) == 0 && !comment(value.AfterExtra) && !comment(v.BeforeExtra)
	}
	return false
}

// withPlugin returns opencode's settings with a plugin in their list, or without it.
func withPlugin(data []byte, url string, listed bool) ([]byte, error) {
	s, err := parseSettings(data)
	isIt := func(v hujson.Value) bool { return text(&v) == url }
	if err != nil || slices.ContainsFunc(elements(&s.top, "/plugin"), isIt) == listed {
		return data, err
	}
	top, err := as[hujson.Object](&s.top, "the whole")
	if err != nil {
		return nil, err
	}
	plugins, err := as[hujson.Array](member(top, "plugin", 1), "plugin")
	if err != nil {
		return nil, err
	}
	plugins.Elements = slices.DeleteFunc(plugins.Elements, isIt)
	if listed {
		plugins.Elements = append(plugins.Elements, hujson.Value{Value: hujson.String(url)})
	}
	top.Members = slices.DeleteFunc(top.Members, func(m hujson.ObjectMember) bool { return text(&m.Name) == "plugin" && len(plugins.Elements) == 0 })
	if len(top.Members) == 0 {
		return nil, nil
	}
	return s.pack(), nil
}
