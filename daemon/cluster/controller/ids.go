package controller

import "slices"

// Lists of broker ids are shared, so nothing here changes the one that it is given.

// keep returns the ids that pass, and ids itself if they all do.
func keep(ids []int32, pass func(int32) bool) []int32 {
	fail := func(id int32) bool { return !pass(id) }
	if !slices.ContainsFunc(ids, fail) {
		return ids
	}
	return slices.DeleteFunc(slices.Clone(ids), fail)
}

func among(ids, allowed []int32) []int32 {
	return keep(ids, func(id int32) bool { return slices.Contains(allowed, id) })
}

func without(ids []int32, unwanted ...int32) []int32 {
	return keep(ids, func(id int32) bool { return !slices.Contains(unwanted, id) })
}

// union returns a followed by the rest of b.
func union(a, b []int32) []int32 { return slices.Concat(a, without(b, a...)) }
