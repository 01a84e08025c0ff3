package api_test

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/google/go-cmp/cmp"

	"github.com/tuck/tuck/sidecar/api"
)

// Replies are held against the document end to end. This catches the fields that those replies happen to lack.
func TestOpenAPIHasEveryFieldOfTheWireTypes(t *testing.T) {
	document, err := openapi3.NewLoader().LoadFromData([]byte(api.OpenAPI()))
	if err != nil {
		t.Fatal(err)
	}
	if err := document.Validate(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, wire := range []reflect.Type{
		reflect.TypeFor[api.Status](), reflect.TypeFor[api.SleepStatus](), reflect.TypeFor[api.Error](),
		reflect.TypeFor[api.SaveRequest](), reflect.TypeFor[api.Saved](),
		reflect.TypeFor[api.SleepRequest](), reflect.TypeFor[api.Decided](),
		reflect.TypeFor[api.ActivityReport](), reflect.TypeFor[api.HoldRequest](), reflect.TypeFor[api.Hold](),
		reflect.TypeFor[api.Briefing](), reflect.TypeFor[api.Event](), reflect.TypeFor[api.FillRequest](), reflect.TypeFor[api.Filled](),
		reflect.TypeFor[api.RewindRequest](), reflect.TypeFor[api.Rewound](), reflect.TypeFor[api.Shown](), reflect.TypeFor[api.Diff](),
	} {
		compare(t, wire.Name(), wire, document.Components.Schemas[wire.Name()].Value)
	}
}

func compare(t *testing.T, at string, wire reflect.Type, schema *openapi3.Schema) {
	t.Helper()
	if wire.Kind() == reflect.Pointer {
		wire = wire.Elem()
	}
	want := map[reflect.Kind]string{
		reflect.Bool: "boolean", reflect.Int: "integer", reflect.Int64: "integer", reflect.Float64: "number",
		reflect.String: "string", reflect.Slice: "array", reflect.Struct: "object",
	}[wire.Kind()]
	if wire == reflect.TypeFor[time.Time]() {
		want = "string"
	}
	if len(schema.AllOf) == 0 && !schema.Type.Is(want) {
		t.Errorf("%s: the document says %v, and the type is %s", at, schema.Type, want)
		return
	}
	switch want {
	case "array":
		compare(t, at+"[]", wire.Elem(), schema.Items.Value)
	case "object":
		compareFields(t, at, wire, schema)
	}
}

func compareFields(t *testing.T, at string, wire reflect.Type, schema *openapi3.Schema) {
	t.Helper()
	properties, required := openapi3.Schemas{}, []string{}
	for _, part := range append(openapi3.SchemaRefs{schema.NewRef()}, schema.AllOf...) {
		maps.Copy(properties, part.Value.Properties)
		required = append(required, part.Value.Required...)
	}
	always := []string{}
	for _, field := range reflect.VisibleFields(wire) {
		name, omitted, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" {
			continue
		}
		if omitted == "" {
			always = append(always, name)
		}
		if property := properties[name]; property == nil {
			t.Errorf("%s.%s is not in the document", at, name)
		} else {
			compare(t, at+"."+name, field.Type, property.Value)
		}
		delete(properties, name)
	}
	for name := range properties {
		t.Errorf("%s.%s is only in the document", at, name)
	}
	slices.Sort(always)
	slices.Sort(required)
	if diff := cmp.Diff(always, required); diff != "" {
		t.Errorf("%s: required fields (-type +document):\n%s", at, diff)
	}
}
