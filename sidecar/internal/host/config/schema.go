package config

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// schema maps every dotted key to a description of the value that it takes.
func schema() map[string]string {
	keys := map[string]string{}
	describe(keys, "", reflect.TypeFor[Config]())
	return keys
}

func describe(keys map[string]string, prefix string, table reflect.Type) {
	for field := range table.Fields() {
		name := cmp.Or(field.Tag.Get("toml"), strings.ToLower(field.Name))
		key, kind := prefix+name, field.Type.Kind()
		switch {
		case name == "-" || !field.IsExported():
		case field.Type == reflect.TypeFor[Duration]():
			keys[key] = wantDuration
		case field.Type == reflect.TypeFor[Size]():
			keys[key] = wantSize
		case kind == reflect.String:
			keys[key] = "a quoted string"
		case kind == reflect.Bool:
			keys[key] = "true or false, without quotes"
		case kind == reflect.Int:
			keys[key] = "a whole number, without quotes"
		case kind == reflect.Struct:
			keys[key] = "a table, headed [" + key + "]"
			describe(keys, key+".", field.Type)
		case field.Type.Elem().Kind() == reflect.Struct:
			keys[key] = "tables, each headed [[" + key + "]]"
			describe(keys, key+".", field.Type.Elem())
		default:
			keys[key] = `a list of strings, such as ["a", "b"]`
		}
	}
}

// nearestKey returns the key that was probably meant: a near spelling, or the same name in another table.
func nearestKey(unknown string) string {
	const tooFar = 6
	leaf := func(key string) string { return key[strings.LastIndexByte(key, '.')+1:] }
	best, least := "", tooFar
	for _, key := range slices.Sorted(maps.Keys(schema())) {
		// Doubling lets a key in the same table win a tie.
		cost := 2 * EditDistance(leaf(unknown), leaf(key))
		if strings.TrimSuffix(unknown, leaf(unknown)) != strings.TrimSuffix(key, leaf(key)) {
			cost++
		}
		if cost < least && cost <= len(leaf(key)) {
			best, least = key, cost
		}
	}
	return best
}

// EditDistance counts the bytes to add, drop or change to make one text of the other.
func EditDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
